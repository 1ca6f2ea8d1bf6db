/** Writes each step of a function pod's life to the pod, so that a new leader can continue from any step. */

import { setImmediate } from "node:timers/promises";
import { limitsOf, maxRequestMs, type FunctionLimits } from "../../api/defaults.ts";
import {
  functionsIn,
  hasBuiltInRuntime,
  isShared,
  loadedKey,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { isWorker, workerNameOf } from "../../api/workers.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { fissionPodRevision } from "../fission/adoption.ts";
import { observeFunction } from "../function/observe.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { holdsUnnamedSecret, unnamedSecretSince } from "../pod/loaded-secrets.ts";
import { specializationOf } from "../strategy/select.ts";
import type { WorkerClient } from "../workers/client.ts";
import { WorkerRecords, type MetadataPatch } from "../workers/records.ts";
import { claimMetadata, servingMetadata } from "./metadata.ts";
import { isStable } from "./status.ts";

/** The grace period of a pod that has no requests left. It is enough for a runtime to flush its logs. */
export const SHORT_GRACE_SECONDS = 3;

/**
 * The limit on how much of a function's timeout counts towards a deadline, because the tenant chooses that
 * timeout.
 */
export const MAX_STOP_MS = 5 * MINUTE;

const DEFAULT_TIMEOUT_MS = 60 * SECOND;

/** Allows for a router whose watch is behind. */
const DRAIN_MARGIN_MS = 10 * SECOND;

export class PodLifecycle {
  readonly records: WorkerRecords;
  readonly #kube: KubeClient;
  readonly #workers: WorkerClient;
  readonly #caches: ExecutorCaches;
  readonly #beforeDeletion?: (pod: FunctionPod) => Promise<void>;
  /** The UID of the pod of each write that is in progress. */
  readonly #writes = new Set<{ uid: string }>();

  constructor(
    kube: KubeClient,
    caches: ExecutorCaches,
    workers: WorkerClient,
    beforeDeletion?: (pod: FunctionPod) => Promise<void>,
  ) {
    this.#beforeDeletion = beforeDeletion;
    this.#kube = kube;
    this.#caches = caches;
    this.#workers = workers;
    this.records = new WorkerRecords(caches.pods, (pod, patch, signal) => this.patch(pod, patch, signal));
  }

  /**
   * Returns whether newer code has loaded since a load of `resolved` began, so that its pod must not serve. A shared
   * pod is needed by other functions, and gets the newer code again instead.
   */
  isSuperseded(resolved: ResolvedRuntimeFunction): boolean {
    const current = observeFunction(refOf(resolved.fn), this.#caches);
    const isReplaced = Boolean(current.isLoaded) && current.resolved?.revision !== resolved.revision;
    return isReplaced && specializationOf(resolved).loadsBeforeClaim;
  }

  isBeingWritten({ metadata }: FunctionPod): boolean {
    return [...this.#writes].some(({ uid }) => uid === metadata.uid);
  }

  /** Takes the pod out of its pool, which then starts a replacement. Returns false if the pod had changed. */
  async claim(pod: FunctionPod, resolved: ResolvedRuntimeFunction, signal: AbortSignal): Promise<boolean> {
    return isShared(pod) || this.#patchIfUnchanged(pod, claimMetadata(pod, resolved), signal);
  }

  async markServing(pod: FunctionPod, resolved: ResolvedRuntimeFunction, signal: AbortSignal): Promise<void> {
    await this.patch(pod, servingMetadata(pod, resolved), signal);
  }

  /**
   * Does `claim` and `markServing` in one write, for a pod that has loaded its code while in its pool. The
   * write needs no precondition, because the fetcher accepts only one such load.
   */
  async claimAsServing(
    pod: FunctionPod,
    resolved: ResolvedRuntimeFunction,
    signal: AbortSignal,
  ): Promise<void> {
    const [claim, serving] = [claimMetadata(pod, resolved), servingMetadata(pod, resolved)];
    const change = {
      ...claim,
      labels: { ...claim.labels, ...serving.labels },
      annotations: { ...claim.annotations, ...serving.annotations },
    };
    if (!this.mayServeBeforeWrite(resolved)) return void (await this.patch(pod, change, signal));

    const { metadata } = pod;
    const labels = { ...metadata.labels, ...change.labels };
    const annotations = { ...metadata.annotations, ...change.annotations };
    const forget = this.#caches.pods.assume({ ...pod, metadata: { ...metadata, labels, annotations } });
    // The responses to the routers are sent first. The routers then use the pod, so the write has no signal:
    // it must finish even if this executor loses the leadership.
    await setImmediate();
    await this.patch(pod, change).finally(forget);
  }

  /**
   * Until the write, the pool's ReplicaSet may delete the pod, so the pool must be stable. A limit that holds
   * across all routers must not depend on a pod that only some routers know.
   */
  mayServeBeforeWrite({ fn, env }: ResolvedRuntimeFunction): boolean {
    const pools = this.#caches.poolsOf(refOf(env));
    return pools.length === 1 && pools.every(isStable) && !limitsOf(fn).isCountedCentrally;
  }

  /**
   * Records what Fission has loaded into a pod. From then on, the pod is treated like one that Cladding has
   * started.
   */
  async adopt(pod: FunctionPod, resolved: ResolvedRuntimeFunction, signal: AbortSignal): Promise<void> {
    const revision = fissionPodRevision(pod, resolved);
    const loaded =
      revision === resolved.revision
        ? resolved
        : { ...resolved, revision, heldSecrets: {}, secretVersions: [] };
    await this.#patchIfUnchanged(pod, servingMetadata(pod, loaded), signal);
  }

  async annotate(
    pod: FunctionPod,
    annotations: Record<string, string> | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    if (annotations) await this.patch(pod, { annotations }, signal);
  }

  /**
   * Records since when the pod has held a Secret that its Function no longer names, or removes that record.
   */
  async recordUnnamedSecret(pod: FunctionPod, fn: Fn, signal: AbortSignal): Promise<void> {
    const holds = holdsUnnamedSecret(pod, fn);
    if (stateOf(pod) === "draining" || holds === (unnamedSecretSince(pod) !== undefined)) return;
    const annotations = { [Annotation.unnamedSecretSince]: holds ? new Date().toISOString() : null };
    await this.patch(pod, { annotations }, signal);
  }

  /**
   * Marks the pod of a `onceOnly` function as used. Returns false if the pod had changed, and so may have
   * been used.
   */
  markUsed(pod: FunctionPod, signal: AbortSignal): Promise<boolean> {
    return this.#patchIfUnchanged(pod, { annotations: { [Annotation.spent]: "true" } }, signal);
  }

  /** Has the pod or worker replaced. It serves until its functions run elsewhere. */
  async replace(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    await this.patch(pod, { annotations: { [Annotation.replace]: new Date().toISOString() } }, signal);
  }

  /** Stops the requests of one function to a pod. A shared pod continues to serve its other functions. */
  async retireFunction(pod: FunctionPod, functionName: string, signal: AbortSignal): Promise<void> {
    if (!isShared(pod)) return this.retire(pod, signal);
    await this.#patchIfUnchanged(pod, { annotations: { [loadedKey(functionName)]: null } }, signal);
  }

  /** Makes the routers stop choosing the pod. The reaper deletes the pod once its requests have ended. */
  async retire(
    pod: FunctionPod,
    signal: AbortSignal,
    until = Date.now() + this.#longestRequestOf(pod) + DRAIN_MARGIN_MS,
  ): Promise<void> {
    const annotations = { [Annotation.drainUntil]: new Date(until).toISOString() };
    // A pod that the cache shows as claimed may have been marked as serving since.
    const resourceVersion = stateOf(pod) === "claimed" ? pod.metadata.resourceVersion : undefined;
    await this.patch(pod, { resourceVersion, labels: { [Label.served]: null }, annotations }, signal);
  }

  /**
   * Deletes the pod unless it has changed, because a warm pod that looks orphaned may have been claimed
   * since.
   */
  async delete(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    const { uid, resourceVersion } = pod.metadata;
    const options = { uid, resourceVersion, gracePeriodSeconds: this.#graceSecondsOf(pod), signal };
    await this.#beforeDeletion?.(pod);
    if (!isWorker(pod)) return void (await this.#kube.delete(Pods, refOf(pod), options));
    // If this fails, the monitor stops the worker once it has no record.
    const request = { name: workerNameOf(pod), graceSeconds: options.gracePeriodSeconds };
    await this.#workers.stop(pod, request, signal).catch(() => undefined);
    await this.records.change(pod, undefined, signal);
  }

  /**
   * Returns the grace period of a pod in which no router has a request. A built-in runtime may still run handlers
   * whose callers have left. It gets the function's timeout for them, and exits as soon as they have ended.
   */
  #graceSecondsOf(pod: FunctionPod): number {
    const drainUntil = Date.parse(pod.metadata.annotations?.[Annotation.drainUntil] ?? "");
    if (!hasBuiltInRuntime(pod) || !drainUntil) return SHORT_GRACE_SECONDS;
    const graceMs = Math.min(this.timeoutOf(pod), MAX_STOP_MS, drainUntil - Date.now());
    return Math.max(Math.floor(graceMs / SECOND), SHORT_GRACE_SECONDS);
  }

  /** Deletes a trial pod, and waits until the cache shows that. Until then, the pod would still look warm. */
  async discard(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    await this.#kube.delete(Pods, refOf(pod), { uid: pod.metadata.uid, gracePeriodSeconds: 1, signal });
    const isGone = () => {
      const cached = this.#caches.pods.get(refOf(pod));
      return !cached || isDeleting(cached);
    };
    await poll(isGone, { timeoutMs: 2 * SECOND, everyMs: 5, signal });
  }

  /**
   * Returns the longest `functionTimeout` of the pod's functions, as it is now or as it was when they were
   * loaded.
   */
  timeoutOf(pod: FunctionPod): number {
    const timeouts = this.#limitsIn(pod).map(({ requestTimeoutMs }) => requestTimeoutMs);
    const ofWorkers = this.#caches.pods.workersIn(pod).map((worker) => this.timeoutOf(worker));
    return (
      Math.max(recordedMs(pod, Annotation.requestTimeout), ...timeouts, ...ofWorkers) || DEFAULT_TIMEOUT_MS
    );
  }

  /** Returns the time after which a retired pod must be idle, even if no router confirms that. */
  #longestRequestOf(pod: FunctionPod): number {
    const allowed = this.#limitsIn(pod).map(maxRequestMs);
    const ofWorkers = this.#caches.pods.workersIn(pod).map((worker) => this.#longestRequestOf(worker));
    return Math.max(
      this.timeoutOf(pod),
      recordedMs(pod, Annotation.streamDuration),
      ...allowed,
      ...ofWorkers,
    );
  }

  #limitsIn(pod: FunctionPod): FunctionLimits[] {
    const namespace = this.#caches.tenants.tenantOf(namespaceOf(pod));
    return functionsIn(pod)
      .flatMap(({ name }) => this.#caches.targets.get({ namespace, name }) ?? [])
      .map(limitsOf);
  }

  #patchIfUnchanged(pod: FunctionPod, metadata: MetadataPatch, signal: AbortSignal): Promise<boolean> {
    return this.patch(pod, { resourceVersion: pod.metadata.resourceVersion, ...metadata }, signal);
  }

  /** Returns false if the pod or worker no longer exists or a precondition has failed. */
  async patch(pod: FunctionPod, metadata: MetadataPatch, signal?: AbortSignal): Promise<boolean> {
    if (isWorker(pod)) return this.records.change(pod, metadata, signal);
    const patch = { metadata: { uid: pod.metadata.uid, ...metadata } };
    this.#writes.add(patch.metadata);
    try {
      const patched = await this.#kube
        .patch(Pods, refOf(pod), patch, { signal })
        .catch(ignoreStatus(404, 409));
      if (patched) this.#caches.pods.updateFromWrite(patched);
      return patched !== undefined;
    } finally {
      this.#writes.delete(patch.metadata);
    }
  }
}

/** Reads a duration in seconds from an annotation. The value is limited, because the tenant can edit it. */
function recordedMs({ metadata }: FunctionPod, annotation: string): number {
  return Math.max(Math.min(Number(metadata.annotations?.[annotation]) || 0, 1e7), 0) * SECOND;
}
