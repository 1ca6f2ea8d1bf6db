/** Enforces `requestsPerPod`. Either each router counts its own requests, or the executor counts those of all routers. */

import { requestsPerPodOf, type FunctionLimits } from "../../api/defaults.ts";
import type { FunctionTarget } from "../../api/function-target.ts";
import type { PodDemand } from "../../api/protocol.ts";
import { onAbort } from "../../base/time.ts";
import type { ExecutorClient } from "../executor-client/transport.ts";
import type { RouterFailure } from "../server/failures.ts";
import type { Backend } from "./backend.ts";
import { desiredPods, isOverTenantLimit, requestsPerNewPod } from "./decide.ts";
import type { ScaleRequests } from "./scale-requests.ts";
import type { WaitQueue } from "./wait-queue.ts";

const MAX_PERMIT_REQUESTS = 128;

/** The state of one function that a load balancer shares with its limit. */
export interface BalancerState {
  readonly target: FunctionTarget;
  readonly executor: ExecutorClient;
  readonly queue: WaitQueue;
  readonly scaleRequests: ScaleRequests;
  readonly limits: FunctionLimits;
  /** In the order in which they get requests. */
  readonly backends: readonly Backend[];
}

/** Counts only this router's requests, so a warm request does not involve the executor. */
export class LocalLimit {
  readonly #state: BalancerState;
  #roundRobin = 0;

  constructor(state: BalancerState) {
    this.#state = state;
  }

  /** Starts a request on a pod that has room now, and returns that pod. */
  tryAcquire(): Backend | undefined {
    const { backends, limits } = this.#state;
    // The first pod with room gets the request, so that the last pods become idle and are deleted when traffic falls.
    for (const first of backends) {
      const hasRoom =
        first.unlimitedConcurrency || first.load < requestsPerPodOf(limits, first.hasBuiltInRuntime);
      if (first.isEjected || !hasRoom) continue;
      const backend = first.unlimitedConcurrency ? this.#leastBusy() : first;
      backend?.startRequest();
      return backend;
    }
    return undefined;
  }

  /** Keeps one request to the executor open for each further pod. A request's id is the number of pods that it asks for. */
  updateScaleRequests(): void {
    const { target, executor, queue, scaleRequests, limits, backends } = this.#state;
    const current = backends.length;
    const desired = desiredPods(limits, backends, queue.size);
    for (const pods of scaleRequests.ids()) if (pods <= current || pods > desired) scaleRequests.close(pods);
    for (let pods = current + 1; pods <= desired; pods++) {
      if (scaleRequests.has(pods)) continue;
      const trace = queue.at((pods - current - 1) * (requestsPerNewPod(limits, backends) ?? 1))?.traceContext;
      scaleRequests.open(pods, (signal) =>
        executor.requestPods(target, this.#demandFor(pods), signal, trace),
      );
    }
  }

  /** It reads the present state, because a request is repeated while the function's pods change. */
  #demandFor(pods: number): PodDemand {
    const { limits, backends } = this.#state;
    return requestsPerNewPod(limits, backends) ? { pods } : { pods, existingPods: backends.length };
  }

  /** Returns the pod with the fewest requests, round-robin among equals. An autoscaler needs the load to be even. */
  #leastBusy(): Backend | undefined {
    const { backends } = this.#state;
    this.#roundRobin = (this.#roundRobin + 1) % backends.length;
    let best: Backend | undefined;
    for (let i = 0; i < backends.length; i++) {
      const each = backends[(this.#roundRobin + i) % backends.length];
      if (each?.unlimitedConcurrency && !each.isEjected && (!best || each.inFlight < best.inFlight))
        best = each;
    }
    return best;
  }
}

/** Gets a permit from the executor for every request. It is for `onceOnly` functions and strict concurrency. */
export class CentralLimit {
  readonly #state: BalancerState;
  #lastId = 0;

  constructor(state: BalancerState) {
    this.#state = state;
  }

  /** No request starts without a permit, so every request is queued. */
  tryAcquire(): undefined {
    return undefined;
  }

  /** Keeps one permit request open for each queued request. */
  updateScaleRequests(): void {
    const { queue, scaleRequests } = this.#state;
    const desired = Math.min(queue.size, MAX_PERMIT_REQUESTS);
    if (scaleRequests.size > desired)
      for (const id of [...scaleRequests.ids()].slice(desired)) scaleRequests.close(id);
    while (scaleRequests.size < desired) {
      const id = ++this.#lastId;
      scaleRequests.open(id, (signal) => this.#requestPermit(id, signal));
    }
  }

  async #requestPermit(id: number, signal: AbortSignal): Promise<RouterFailure | undefined> {
    const { target, executor, queue, scaleRequests, backends } = this.#state;
    // The router has a permit for as long as its HTTP request stays open, so a granted one must outlast `signal`.
    const permit = new AbortController();
    const removeListener = onAbort(signal, () => permit.abort());
    const avoid = backends.filter(({ isEjected }) => isEjected).map(({ uid }) => uid);
    const result = await executor.requestPermit(target, avoid, permit.signal, queue.at(-1)?.traceContext);
    removeListener();

    // A permit goes to the oldest request. A budget or quota error for a `onceOnly` function rejects only the newest
    // request, because older ones may have a single-use pod on its way, which would be wasted.
    const request = queue.at(result.ok ? 0 : -1);
    const endsWait = result.ok
      ? !result.value.isEjected
      : this.#state.limits.onceOnly && isOverTenantLimit(result.failure);
    if (signal.aborted || !request || !endsWait) {
      permit.abort();
      return result.ok ? undefined : result.failure;
    }
    scaleRequests.close(id);
    queue.delete(request);
    if (result.ok) {
      result.value.startRequest(permit);
      request.grant(result.value);
    } else request.reject(result.failure);
    this.updateScaleRequests();
    return undefined;
  }
}
