import { setImmediate } from "node:timers/promises";
import { limitsOf, longestRequestMs, type FunctionLimits } from "../../api/defaults.ts";
import {
  functionsIn,
  podAndContainerId,
  isShared,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import { Environments, Functions, type Fn } from "../../api/kinds.ts";
import { Annotation, Label, LOADED_PREFIX, Port } from "../../api/names.ts";
import { SAFE_TO_EVICT } from "../../api/pods/eviction.ts";
import { FAILURE_REASON_HEADER, FIRST_LOAD_PATH, SPECIALIZE_PATH } from "../../api/protocol.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { signedPost } from "../../auth/sign.ts";
import { authFailures } from "../../auth/metrics.ts";
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { poll, SECOND } from "../../base/time.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { Pods } from "../../kube/kinds.ts";
import { controlledBy, isDeleting, namespaceOf, refOf } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { inheritedRevision } from "../fission/adoption.ts";
import { orderFetcher, type Errand } from "../pod/fetcher-client.ts";
import { holdsUnnamedSecret, unnamedSecretSince } from "../pod/loaded-secrets.ts";
import type { Inventory } from "../cache/informers.ts";
import { isSharing, type AnyPlan, type Plan } from "../function/resolve.ts";
import { keepsItsPods } from "./status.ts";
import { runtimeContainerName } from "../pod/runtime-pod-spec.ts";
import { directRequest } from "../pod/specialize-request.ts";

/** For pods that have no request left: enough for a runtime to flush its logs. */
export const SHORT_GRACE_SECONDS = 3;

const DEFAULT_TIMEOUT_MS = 60 * SECOND;

/** Covers the time that a router's watch may be behind. */
const DRAIN_MARGIN_MS = 10 * SECOND;

/** The pod has mounted other keys than ours, as after a restore into an install with another master. */
export class StaleKeysError extends Error {}

/** Nothing has been loaded: this pod must be claimed first. */
export class NeedsClaimError extends Error {}

/** The steps of a function pod's life. Each is recorded on the pod, so a successor can carry on from any of them. */
export class PodActions {
  readonly #context: KeyedContext;
  readonly #inventory: Inventory;

  constructor(context: KeyedContext, inventory: Inventory) {
    this.#context = context;
    this.#inventory = inventory;
  }

  /** Takes the pod out of its pool, which starts a replacement. Says whether we got it before anything changed. */
  async claim(pod: FunctionPod, plan: Plan, signal: AbortSignal): Promise<boolean> {
    const { resourceVersion } = pod.metadata;
    return isShared(pod) || this.#patch(pod, { resourceVersion, ...claimOf(pod, plan) }, signal);
  }

  /** Has the pod's fetcher load the function. Gives its refusal, if it is one that another pod would repeat. */
  load(
    pod: FunctionPod,
    plan: Plan,
    signal: AbortSignal,
    errand?: Errand,
  ): Promise<ConditionState | undefined> {
    return this.#order(pod, plan, SPECIALIZE_PATH, signal, errand);
  }

  /** The same, for a pod that is still in its pool. Its fetcher sees to it that only one function is ever loaded. */
  async loadUnclaimed(
    pod: FunctionPod,
    plan: Plan,
    signal: AbortSignal,
    errand?: Errand,
  ): Promise<ConditionState | undefined> {
    if (isSharing(plan) || isFissionPod(pod)) throw new NeedsClaimError();
    return this.#order(pod, plan, FIRST_LOAD_PATH, signal, errand);
  }

  async #order(
    pod: FunctionPod,
    plan: Plan,
    path: string,
    signal: AbortSignal,
    errand: Errand = {},
  ): Promise<ConditionState | undefined> {
    const { addresses, fission, tenants, controlPlane } = this.#context;
    const tenant = tenants.tenantOf(namespaceOf(pod));
    const origin = addresses.pod(pod, Port.fetcher);
    if (!origin) throw new Error(`pod ${pod.metadata.name} has no address`);

    const key = fission.keyFor("fetcher", tenant, pod);
    const order = signedPost(key, path, directRequest(plan, controlPlane), signal);
    const answer = await orderFetcher(errand, (headers) =>
      httpClient(origin)({ ...order, headers: { ...order.headers, ...headers } }),
    );
    const text = await textOf(answer);
    if (isSuccess(answer)) return undefined;
    const reason = answer.headers[FAILURE_REASON_HEADER];
    if (answer.status === 401) authFailures.add("refused", "fetcher");
    if (answer.status === 401 || reason === "FetchFailed") tenants.health.requestRepair(tenant);
    if (typeof reason === "string" && /^[A-Za-z]{1,64}$/.test(reason)) return stalled(reason, text);
    // A fetcher of an earlier release.
    if (answer.status === 404 && path === FIRST_LOAD_PATH) throw new NeedsClaimError();
    throw new (answer.status === 401 ? StaleKeysError : Error)(
      `the fetcher answered ${answer.status}: ${text}`,
    );
  }

  async markServing(pod: FunctionPod, plan: Plan, signal: AbortSignal): Promise<void> {
    await this.#patch(pod, markOf(pod, plan), signal);
  }

  /** After `loadUnclaimed`, both steps in one write. It needs no precondition, since no other load can have succeeded. */
  async claimAsServing(pod: FunctionPod, plan: Plan, signal: AbortSignal): Promise<void> {
    const [claim, mark] = [claimOf(pod, plan), markOf(pod, plan)];
    const change = {
      ...claim,
      labels: { ...claim.labels, ...mark.labels },
      annotations: { ...claim.annotations, ...mark.annotations },
    };
    if (!this.#mayServeAtOnce(plan)) return void (await this.#patch(pod, change, signal));

    const { metadata } = pod;
    const labels = { ...metadata.labels, ...change.labels };
    const annotations = { ...metadata.annotations, ...change.annotations };
    const takeBack = this.#inventory.pods.assume({
      ...pod,
      metadata: { ...metadata, labels, annotations },
    });
    // The routers' answers go out first. They then use the pod, so the write goes on even if our term ends.
    await setImmediate();
    await this.#patch(pod, change).finally(takeBack);
  }

  /** Until the write, the pod is its pool's to delete. And a count for all routers must not rest on what only some know. */
  #mayServeAtOnce({ fn, env }: Plan): boolean {
    const pools = this.#inventory.poolsOf(refOf(env));
    return pools.length === 1 && pools.every(keepsItsPods) && !limitsOf(fn).isCountedCentrally;
  }

  /** Records what Fission has loaded into a pod. From then on it is like any of ours. */
  async adopt(pod: FunctionPod, plan: Plan, signal: AbortSignal): Promise<void> {
    const revision = inheritedRevision(pod, plan);
    const mark = markOf(pod, revision === plan.revision ? plan : { ...plan, revision, heldSecrets: {} });
    await this.#patch(pod, { resourceVersion: pod.metadata.resourceVersion, ...mark }, signal);
  }

  /** For a pod of the plan's revision that Fission or an earlier release has started. */
  async recordSecrets(pod: FunctionPod, { heldSecrets }: AnyPlan, signal: AbortSignal): Promise<void> {
    await this.#patch(pod, { annotations: heldSecrets }, signal);
  }

  /** Records since when the pod has held a Secret that its Function no longer names, or that it holds none now. */
  async recordUnnamedSecret(pod: FunctionPod, fn: Fn, signal: AbortSignal): Promise<void> {
    const holds = holdsUnnamedSecret(pod, fn);
    if (stateOf(pod) === "draining" || holds === (unnamedSecretSince(pod) !== undefined)) return;
    const annotations = { [Annotation.unnamedSecretSince]: holds ? new Date().toISOString() : null };
    await this.#patch(pod, { annotations }, signal);
  }

  /** Says whether the pod was as we saw it, and so unused. */
  spend(pod: FunctionPod, signal: AbortSignal): Promise<boolean> {
    const { resourceVersion } = pod.metadata;
    return this.#patch(pod, { resourceVersion, annotations: { [Annotation.spent]: "true" } }, signal);
  }

  /** Takes one function's requests from a pod. A shared one goes on serving the others. */
  async withdraw(pod: FunctionPod, fn: string, signal: AbortSignal): Promise<void> {
    if (!isShared(pod)) return this.retire(pod, signal);
    const { resourceVersion } = pod.metadata;
    await this.#patch(pod, { resourceVersion, annotations: { [LOADED_PREFIX + fn]: null } }, signal);
  }

  /** Routers stop choosing the pod. It is deleted once its requests have ended. */
  async retire(
    pod: FunctionPod,
    signal: AbortSignal,
    until = Date.now() + this.#longestRequestOf(pod) + DRAIN_MARGIN_MS,
  ): Promise<void> {
    const annotations = { [Annotation.drainUntil]: new Date(until).toISOString() };
    // One that looks abandoned to us may have been marked as serving since.
    const resourceVersion = stateOf(pod) === "claimed" ? pod.metadata.resourceVersion : undefined;
    await this.#patch(pod, { resourceVersion, labels: { [Label.served]: null }, annotations }, signal);
  }

  async delete(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    // Only as we last saw it: a pool pod that looks abandoned to us may have been taken for a function since.
    const { uid, resourceVersion } = pod.metadata;
    const options = { uid, resourceVersion, gracePeriodSeconds: SHORT_GRACE_SECONDS, signal };
    await this.#context.kube.delete(Pods, refOf(pod), options);
  }

  /** For a pod that has loaded code and was never routed to. Until our cache has that, it would still look warm. */
  async discard(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    const options = { uid: pod.metadata.uid, gracePeriodSeconds: 1, signal };
    await this.#context.kube.delete(Pods, refOf(pod), options);
    const isGone = () => {
      const seen = this.#inventory.pods.get(refOf(pod));
      return !seen || isDeleting(seen);
    };
    await poll(isGone, { timeoutMs: 2 * SECOND, everyMs: 5, signal });
  }

  /** The longest `functionTimeout` of the pod's functions, now or when it was loaded. */
  timeoutOf(pod: FunctionPod): number {
    const timeouts = this.#limitsIn(pod).map(({ requestTimeoutMs }) => requestTimeoutMs);
    return Math.max(recordedMs(pod, Annotation.requestTimeout), ...timeouts) || DEFAULT_TIMEOUT_MS;
  }

  /** After this long a pod is idle even if no router says so. */
  #longestRequestOf(pod: FunctionPod): number {
    const allowed = this.#limitsIn(pod).map(longestRequestMs);
    return Math.max(this.timeoutOf(pod), recordedMs(pod, Annotation.streamDuration), ...allowed);
  }

  #limitsIn(pod: FunctionPod): FunctionLimits[] {
    const namespace = this.#context.tenants.tenantOf(namespaceOf(pod));
    return functionsIn(pod)
      .flatMap(({ name }) => this.#inventory.functions.get({ namespace, name }) ?? [])
      .map(limitsOf);
  }

  async #patch(pod: FunctionPod, metadata: object, signal?: AbortSignal): Promise<boolean> {
    const patch = { metadata: { uid: pod.metadata.uid, ...metadata } };
    const patched = await this.#context.kube
      .patch(Pods, refOf(pod), patch, { signal })
      .catch(ignoreStatus(404, 409));
    if (patched) this.#inventory.pods.updateFromWrite(patched);
    return patched !== undefined;
  }
}

function recordedMs({ metadata }: FunctionPod, annotation: string): number {
  return Math.max(Math.min(Number(metadata.annotations?.[annotation]) || 0, 1e7), 0) * SECOND;
}

/** `pod` is the pod as it was before loading: if its runtime has restarted since, the mark will not hold. */
function markOf(pod: FunctionPod, plan: Plan) {
  const { fn, env, revision } = plan;
  const runtime = pod.status?.containerStatuses?.find(({ name }) => name === runtimeContainerName(env));
  if (!runtime) throw new Error(`pod ${pod.metadata.name} has no container ${runtimeContainerName(env)}`);
  const annotations: Record<string, string> = {
    ...(isSharing(plan)
      ? { [LOADED_PREFIX + fn.metadata.name]: `${fn.metadata.uid}/${revision}` }
      : { [Annotation.functionRevision]: revision }),
    ...plan.heldSecrets,
    [Annotation.specializedFor]: podAndContainerId(pod, runtime),
    [Annotation.requestTimeout]: String(limitsOf(fn).requestTimeoutMs / SECOND),
    ...(fn.spec.streaming && {
      [Annotation.streamDuration]: String(longestRequestMs(limitsOf(fn)) / SECOND),
    }),
  };
  return { labels: { [Label.served]: "true" }, annotations };
}

function claimOf(pod: FunctionPod, plan: Plan) {
  const { fn, env } = plan;
  const owner = isSharing(plan) ? controlledBy(Environments, env) : controlledBy(Functions, fn);
  const ofFunction = {
    [Label.functionName]: fn.metadata.name,
    [Label.functionNamespace]: namespaceOf(fn),
    [Label.functionUid]: fn.metadata.uid,
    [Label.functionGeneration]: String(fn.metadata.generation),
  };
  return {
    // An owner in another namespace counts as missing, and the pod would be collected.
    ownerReferences: namespaceOf(pod) === namespaceOf(fn) ? owner : null,
    labels: { [Label.managed]: "false", ...(isSharing(plan) ? { [Label.shared]: "true" } : ofFunction) },
    // An eviction would cut off a request that outlasts the grace period. The pod goes when it is idle.
    annotations: { [SAFE_TO_EVICT]: env.metadata.annotations?.[SAFE_TO_EVICT] ?? "false" },
  };
}
