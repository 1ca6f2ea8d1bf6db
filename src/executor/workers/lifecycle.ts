/** Takes a warm pod for workers, and records each new worker on its pod. `PodLifecycle` has the later steps. */

import { setImmediate } from "node:timers/promises";
import { limitsOf } from "../../api/defaults.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Environments } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { asWorker, isPackedPod, type WorkerRecord } from "../../api/workers.ts";
import { containsFields } from "../../base/data.ts";
import { controlledBy } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { claimMetadata, servingMetadata, specializedFor } from "../pool/metadata.ts";
import { SHORT_GRACE_SECONDS, type PodLifecycle } from "../pool/pod-lifecycle.ts";
import { specializationOf } from "../strategy/select.ts";
import type { WorkerClient } from "./client.ts";
import type { MetadataPatch } from "./records.ts";

export interface NewWorker {
  /** The pod as it was before the load. */
  pod: FunctionPod;
  resolved: ResolvedRuntimeFunction;
  id: string;
  group: string;
  startedAt: Date;
}

export class WorkerLifecycle {
  readonly #caches: ExecutorCaches;
  readonly #lifecycle: PodLifecycle;
  readonly #client: WorkerClient;

  constructor(caches: ExecutorCaches, lifecycle: PodLifecycle, client: WorkerClient) {
    this.#caches = caches;
    this.#lifecycle = lifecycle;
    this.#client = client;
  }

  /** Takes the pod out of its pool, and records the Secrets that it has been given, unless both have been done. */
  async claimPod(started: NewWorker): Promise<void> {
    const claim = this.#claimOf(started);
    if (claim.annotations) await this.#lifecycle.patch(started.pod, claim);
  }

  /** Makes routers use the worker. Returns false if its pod is gone. */
  async markServing(started: NewWorker, port: number): Promise<boolean> {
    const { pod, resolved, id } = started;
    const [claim, record] = [this.#claimOf(started), recordFor(started, port)];
    const write = () => this.#lifecycle.records.create(pod, id, record, claim);
    const latest = this.#caches.pods.podOf(pod) ?? pod;
    const mayServeAtOnce = isPackedPod(latest)
      ? !limitsOf(resolved.fn).isCountedCentrally
      : this.#lifecycle.mayServeBeforeWrite(resolved);
    if (!mayServeAtOnce) return write();

    const labels = { ...latest.metadata.labels, ...claim.labels } as WorkerRecord["labels"];
    const annotations = {
      ...latest.metadata.annotations,
      ...claim.annotations,
    } as WorkerRecord["annotations"];
    const forget = this.#caches.pods.assume(
      asWorker({ ...latest, metadata: { ...latest.metadata, labels, annotations } }, id, record),
    );
    // The responses to the routers are sent first.
    await setImmediate();
    return write().finally(forget);
  }

  /** If this fails, the monitor stops the worker later. */
  async stopUnrecorded(pod: FunctionPod, name: string, signal: AbortSignal): Promise<void> {
    await this.#client.stop(pod, { name, graceSeconds: SHORT_GRACE_SECONDS }, signal).catch(() => undefined);
  }

  /** Keeps new workers out of a pod, and moves those that it has to other pods. A warm pod is deleted. */
  async replacePod(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    const latest = this.#caches.pods.podOf(pod);
    if (!latest) return;
    await this.#lifecycle[isPackedPod(latest) ? "replace" : "discard"](latest, signal);
  }

  /** Returns what the pod lacks for the new worker. It has no annotations if that is nothing. */
  #claimOf({ pod, resolved, group }: NewWorker): MetadataPatch {
    const latest = this.#caches.pods.podOf(pod) ?? pod;
    const { heldSecrets = {} } = resolved;
    if (isPackedPod(latest))
      return containsFields(latest.metadata.annotations, heldSecrets) ? {} : { annotations: heldSecrets };
    const ownerReferences = controlledBy(Environments, resolved.env);
    const claim = claimMetadata(pod, resolved, {
      ownerReferences,
      labels: { [Label.shared]: "true", [Label.served]: "true" },
    });
    const annotations = {
      ...claim.annotations,
      ...heldSecrets,
      ...specializedFor(pod, resolved.env),
      [Annotation.group]: group,
    };
    return { ...claim, annotations };
  }
}

function recordFor({ pod, resolved, id, startedAt }: NewWorker, port: number): WorkerRecord {
  const worker = { ...pod, metadata: { ...pod.metadata, uid: `${pod.metadata.uid}/${id}` } };
  const { labels, annotations } = servingMetadata(worker, resolved);
  const { [Annotation.specializedFor]: _, ...own } = annotations;
  return {
    labels: { ...specializationOf(resolved).labels, ...labels },
    annotations: { ...own, [Annotation.port]: String(port), [Annotation.claimedAt]: startedAt.toISOString() },
  };
}
