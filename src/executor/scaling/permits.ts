/**
 * Limits the concurrent requests of strict and `onceOnly` functions across all routers. A router needs a
 * permit for each request, and holds it by keeping an HTTP request to the executor open. A router that
 * crashes holds no permits.
 */

import { limitsOf, maxRequestMs, requestsPerPodOf, type FunctionLimits } from "../../api/defaults.ts";
import { hasBuiltInRuntime, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { FunctionTarget } from "../../api/function-target.ts";
import { keyOf } from "../../kube/objects.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { getOrCreate } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";
import { linkedAbortController, onAbort, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { PodLifecycle } from "../pool/pod-lifecycle.ts";
import type { RouterUsage } from "./idle-tracker.ts";
import { notLeading, type Scaler } from "./scaler.ts";

export interface PermitsOptions {
  caches: ExecutorCaches;
  lifecycle: PodLifecycle;
  scaler: Pick<Scaler, "ensure" | "addDemandSource">;
  leaderSignal: AbortSignal;
}

interface PendingPermit {
  signal: AbortSignal;
  /** The UIDs of the pods that the router has just failed to reach. */
  avoid: string[];
  since: number;
  trace?: TraceContext;
  grant(pod: FunctionPod): void;
  reject(error: unknown): void;
}

interface PermitQueue {
  target: FunctionTarget;
  waiting: Set<PendingPermit>;
  /** The number of permits in use, by the UID of the pod. */
  held: Map<string, number>;
  scaleRequest?: { pods: number; controller: AbortController };
  /** Fission's router needs permits for every pooled function, and does not report which pods it uses. */
  servesFission?: boolean;
}

export class Permits {
  readonly #options: PermitsOptions;
  /** The keys are from `keyOf`. */
  readonly #queues = new Map<string, PermitQueue>();
  /** The UIDs of the pods that may still be running requests which the previous leader permitted. */
  readonly #previousLeaderPods: Set<string>;
  readonly #startedAt = performance.now();

  constructor(options: PermitsOptions) {
    this.#options = options;
    const serving = options.caches.pods.all().filter((pod) => stateOf(pod) === "serving");
    this.#previousLeaderPods = new Set(serving.map(({ metadata }) => metadata.uid));
    options.scaler.addDemandSource((target) => this.#reconcile(target));
  }

  /** Resolves with a pod that has room for one more request. The permit is released when `signal` aborts. */
  acquire(
    target: FunctionTarget,
    avoid: string[],
    signal: AbortSignal,
    trace?: TraceContext,
  ): Promise<FunctionPod> {
    return new Promise((grant, reject) => {
      const queue = this.#queueOf(target);
      const request = { signal, avoid, trace, since: performance.now(), grant, reject };
      queue.waiting.add(request);
      onAbort(signal, () => {
        reject(notLeading());
        if (queue.waiting.delete(request)) this.#reconcile(target);
      });
      this.#reconcile(target);
    });
  }

  acquireForFission(target: FunctionTarget, avoid: string[], signal: AbortSignal): Promise<FunctionPod> {
    this.#queueOf(target).servesFission = true;
    return this.acquire(target, avoid, signal);
  }

  /** Returns whether any permit for this pod is in use. */
  isHeld({ metadata: { uid } }: FunctionPod): boolean {
    return [...this.#queues.values()].some(({ held }) => held.has(uid));
  }

  /**
   * Frees the previous leader's pods whose requests have ended or timed out. The reaper calls this every
   * second while any pod is serving or draining.
   */
  onRouterUsage({ inFlight, complete }: RouterUsage): void {
    for (const uid of complete ? this.#previousLeaderPods : [])
      if (!inFlight.has(uid)) this.#previousLeaderPods.delete(uid);
    for (const { target } of this.#queues.values()) this.#reconcile(target);
  }

  #reconcile(target: FunctionTarget): void {
    const { caches, leaderSignal } = this.#options;
    const queue = this.#queues.get(keyOf(target));
    if (!queue || leaderSignal.aborted) return;
    const fn = caches.targets.get(target);
    const limits = fn && limitsOf(fn);

    // For a Function that is not in the cache, the scaler waits for it or gives the error.
    if (!limits) this.#requestPods(queue, Number(queue.waiting.size > 0));
    else if (limits.isCountedCentrally || queue.servesFission)
      this.#requestPods(queue, this.#grantPermits(queue, limits));
    else {
      // The router's cache and the executor's cache hold different versions of the Function.
      rejectAll(
        queue,
        new HttpError(429, "The executor does not count this function's requests. Retry the request."),
      );
      this.#requestPods(queue, 0);
    }
    if (queue.waiting.size === 0 && queue.held.size === 0) this.#queues.delete(keyOf(target));
  }

  #queueOf(target: FunctionTarget): PermitQueue {
    return getOrCreate(this.#queues, keyOf(target), () => ({
      target,
      waiting: new Set(),
      held: new Map(),
    }));
  }

  /**
   * Grants the permits that are free. Returns how many pods are needed in total, or 0 if there are enough.
   */
  #grantPermits(queue: PermitQueue, limits: FunctionLimits): number {
    const { maxPods, onceOnly } = limits;
    const observed = observeFunction(queue.target, this.#options.caches);
    const { resolved, serving, outdated, previousExecutorPods } = observed.fallback ?? observed;
    const heldIn = ({ metadata }: FunctionPod) => queue.held.get(metadata.uid) ?? 0;
    const hasRoom = (pod: FunctionPod) => heldIn(pod) < requestsPerPodOf(limits, hasBuiltInRuntime(pod));
    const mayHaveOldRequests =
      !queue.servesFission && performance.now() - this.#startedAt < maxRequestMs(limits);
    // An outdated pod may be from before the function became `onceOnly`, and so may have served a request.
    const usable = (
      onceOnly ? serving.filter((pod) => !outdated.includes(pod)) : [...serving, ...previousExecutorPods]
    ).filter(({ metadata }) => !(mayHaveOldRequests && this.#previousLeaderPods.has(metadata.uid)));
    for (const request of queue.waiting) {
      const pod = usable.find((each) => hasRoom(each) && !avoids(request, each));
      if (!pod) break;
      void this.#grant(queue, request, pod, onceOnly);
    }

    const usedPods = onceOnly ? queue.held.size - serving.filter(heldIn).length : 0;
    const requestsPerPod = requestsPerPodOf(limits, builtInRuntimeOf(resolved?.env) !== undefined);
    const pods = Math.min(
      serving.length + Math.ceil(queue.waiting.size / requestsPerPod),
      maxPods - usedPods,
    );
    return pods > serving.length ? pods + previousExecutorPods.length : 0;
  }

  async #grant(
    queue: PermitQueue,
    request: PendingPermit,
    pod: FunctionPod,
    onceOnly: boolean,
  ): Promise<void> {
    const { lifecycle, leaderSignal } = this.#options;
    const { uid } = pod.metadata;
    const count = (change: number) => {
      const held = (queue.held.get(uid) ?? 0) + change;
      if (held > 0) queue.held.set(uid, held);
      else queue.held.delete(uid);
    };
    queue.waiting.delete(request);
    count(1);
    // The pod is marked before the permit is granted, so that the next leader cannot give out the same pod.
    if (!onceOnly || (await lifecycle.markUsed(pod, leaderSignal).catch(() => false))) request.grant(pod);
    else request.reject(new HttpError(429, "The pod has changed or has been deleted. Retry the request."));
    onAbort(request.signal, () => {
      count(-1);
      queueMicrotask(() => this.#reconcile(queue.target));
    });
  }

  /**
   * Keeps one scale request open for the queue. If that fails, all waiting routers get the error, and each
   * handles it.
   */
  #requestPods(queue: PermitQueue, pods: number): void {
    if (pods === (queue.scaleRequest?.pods ?? 0)) return;
    queue.scaleRequest?.controller.abort();
    const request =
      pods > 0 ? { pods, controller: linkedAbortController(this.#options.leaderSignal) } : undefined;
    queue.scaleRequest = request;
    if (!request) return;

    const settle = (error?: unknown) => {
      if (queue.scaleRequest !== request) return;
      request.controller.abort();
      queue.scaleRequest = undefined;
      if (error) rejectAll(queue, error);
      // The scaler may count pods that cannot be used here. An immediate retry would then loop and block
      // watch events.
      setImmediate(() => this.#reconcile(queue.target));
    };
    const trace = [...queue.waiting].at(-1)?.trace;
    this.#options.scaler
      .ensure(queue.target, { pods }, request.controller.signal, trace)
      .then(() => settle(), settle);
  }
}

function rejectAll({ waiting }: PermitQueue, error: unknown): void {
  for (const request of waiting) request.reject(error);
  waiting.clear();
}

/**
 * A request avoids a pod for only one second, as the router does, because the pod may be the only one and may
 * recover.
 */
function avoids({ avoid, since }: PendingPermit, { metadata }: FunctionPod): boolean {
  return avoid.includes(metadata.uid) && performance.now() - since < SECOND;
}
