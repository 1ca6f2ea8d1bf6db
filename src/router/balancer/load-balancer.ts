/** Assigns one function's requests to its pods. A request for which no pod has room waits while more pods start. */

import { limitsOf, type FunctionLimits } from "../../api/defaults.ts";
import { functionRefOf, parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { MAX_TIMER_MS, SECOND } from "../../base/time.ts";
import type { Ref, Stored } from "../../kube/objects.ts";
import type { ExecutorClient } from "../executor-client/transport.ts";
import { functionHeaders } from "../proxy/headers.ts";
import type { RouterFailure } from "../server/failures.ts";
import { EJECTION_MS, type Backend } from "./backend.ts";
import { CentralLimit, LocalLimit, type BalancerState } from "./concurrency-limit.ts";
import { rejectAfterMs } from "./decide.ts";
import { ScaleRequests } from "./scale-requests.ts";
import { WaitQueue, type PendingRequest } from "./wait-queue.ts";

const MAX_QUEUED_REQUESTS = 2000;

export class LoadBalancer implements BalancerState {
  readonly target: FunctionTarget;
  /** The two parts of `target`. */
  readonly fn: Ref;
  readonly version?: string;
  readonly executor: ExecutorClient;
  readonly queue = new WaitQueue();
  readonly scaleRequests = new ScaleRequests((error) => {
    const hasUsablePod = this.backends.some(({ isEjected }) => !isEjected);
    const minWaitMs = rejectAfterMs(error, this.limits, hasUsablePod);
    if (minWaitMs !== undefined) this.rejectQueued(error.failure, minWaitMs);
  });
  limits: FunctionLimits;
  /** The headers that describe the function to its runtime. They are built once and not for each request. */
  headers: string[];
  backends: Backend[] = [];
  #limit: LocalLimit | CentralLimit;

  constructor(target: FunctionTarget, fn: Stored<Fn>, executor: ExecutorClient) {
    this.target = target;
    this.fn = functionRefOf(target);
    this.version = parseQualifiedName(target.name).version;
    this.executor = executor;
    this.limits = limitsOf(fn);
    this.headers = functionHeaders(fn);
    this.#limit = this.#createLimit();
  }

  update(fn: Stored<Fn>): void {
    const { isCountedCentrally } = this.limits;
    this.limits = limitsOf(fn);
    this.headers = functionHeaders(fn);
    if (isCountedCentrally !== this.limits.isCountedCentrally) {
      for (const id of this.scaleRequests.ids()) this.scaleRequests.close(id);
      this.#limit = this.#createLimit();
    }
    this.#serveQueue();
  }

  add(backend: Backend): void {
    this.backends.push(backend);
    this.#serveQueue();
  }

  remove(backend: Backend): void {
    this.backends = this.backends.filter((each) => each !== backend);
    this.#limit.updateScaleRequests();
  }

  /** Grants the request a pod, now or later, or rejects it. Call `release` when a granted request has ended. */
  acquire(request: PendingRequest): void {
    const backend = this.queue.size === 0 ? this.#limit.tryAcquire() : undefined;
    if (backend) return request.grant(backend);
    if (this.queue.size >= MAX_QUEUED_REQUESTS) return request.reject({ reason: "capacity_exceeded" });

    // The executor's own timeout is 10 s shorter, because its error names the cause.
    this.queue.add(request, Math.min(this.limits.startTimeoutMs + 10 * SECOND, MAX_TIMER_MS), () => {
      this.cancel(request);
      request.reject({ reason: this.backends.length > 0 ? "capacity_exceeded" : "specialization_failed" });
    });
    this.#limit.updateScaleRequests();
  }

  cancel(request: PendingRequest): void {
    if (this.queue.delete(request)) this.#limit.updateScaleRequests();
  }

  release(backend: Backend): void {
    backend.endRequest();
    if (this.queue.size > 0) this.#serveQueue();
  }

  /** Handles a failed connection. The pod gets no requests for a while, and afterwards only when the others are full. */
  eject(backend: Backend, wasRefused = false): void {
    // A worker that refuses a connection has exited. If it still counted, the router would ask for a second pod.
    if (wasRefused && backend.isWorker && !this.limits.isCountedCentrally) {
      backend.markStuck();
      return this.remove(backend);
    }
    this.#moveToEnd(backend);
    backend.eject();
    setTimeout(() => this.#serveQueue(), EJECTION_MS + 10).unref();
  }

  /** Handles a timeout by trying the pod last. A pod that is stuck in a loop still accepts connections. */
  deprioritize(backend: Backend): void {
    backend.recordTimeout();
    this.#moveToEnd(backend);
  }

  rejectQueued(failure: RouterFailure, minWaitMs = 0): void {
    this.queue.reject(failure, minWaitMs);
    this.#limit.updateScaleRequests();
  }

  rerouteQueued(): void {
    for (const request of this.queue.requests()) request.reroute?.();
  }

  #createLimit(): LocalLimit | CentralLimit {
    return this.limits.isCountedCentrally ? new CentralLimit(this) : new LocalLimit(this);
  }

  #moveToEnd(backend: Backend): void {
    this.backends.sort((a, b) => Number(a === backend) - Number(b === backend));
  }

  #serveQueue(): void {
    for (const request of this.queue.requests()) {
      const backend = this.#limit.tryAcquire();
      if (!backend) break;
      this.queue.delete(request);
      request.grant(backend);
    }
    this.#limit.updateScaleRequests();
  }
}
