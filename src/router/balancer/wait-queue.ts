/** Holds the requests of one function that wait for a pod, in the order of their arrival. */

import type { TraceContext } from "../../base/tracing.ts";
import type { RouterFailure } from "../server/failures.ts";
import type { Backend } from "./backend.ts";

/** A request that needs a pod. Unless it is cancelled first, exactly one of `grant` and `reject` is called. */
export interface PendingRequest {
  readonly traceContext?: TraceContext;
  /** Moves the request to another load balancer, if it came through an alias that has left this version. */
  reroute?(): void;
  grant(backend: Backend): void;
  reject(failure: RouterFailure): void;
}

export class WaitQueue {
  readonly #entries = new Map<PendingRequest, { queuedAt: number; timer: NodeJS.Timeout }>();

  get size(): number {
    return this.#entries.size;
  }

  /** Returns the requests, oldest first. Requests can be added and removed during the iteration. */
  requests(): Iterable<PendingRequest> {
    return this.#entries.keys();
  }

  /** Returns the request at a position. As with `Array.at`, -1 is the newest. */
  at(position: number): PendingRequest | undefined {
    return [...this.#entries.keys()].at(position);
  }

  add(request: PendingRequest, timeoutMs: number, onTimeout: () => void): void {
    this.#entries.set(request, { queuedAt: performance.now(), timer: setTimeout(onTimeout, timeoutMs) });
  }

  /** Removes a request, and returns whether it was queued. */
  delete(request: PendingRequest): boolean {
    clearTimeout(this.#entries.get(request)?.timer);
    return this.#entries.delete(request);
  }

  /** Removes and rejects the requests that have waited for at least `minWaitMs`. */
  reject(failure: RouterFailure, minWaitMs: number): void {
    const cutoff = performance.now() - minWaitMs;
    for (const [request, { queuedAt }] of this.#entries)
      if (queuedAt <= cutoff && this.delete(request)) request.reject(failure);
  }
}
