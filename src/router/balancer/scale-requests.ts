/** Keeps one function's requests to the executor open, and repeats each with backoff until it is closed. */

import { backoff, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { RouterFailure } from "../server/failures.ts";
import { isOverTenantLimit, OVER_LIMIT_WAIT_MS, type ScaleError } from "./decide.ts";

type Send = (signal: AbortSignal) => Promise<RouterFailure | undefined>;

export class ScaleRequests {
  readonly #open = new Map<number, AbortController>();
  readonly #onError: (error: ScaleError) => void;

  constructor(onError: (error: ScaleError) => void) {
    this.#onError = onError;
  }

  /** Returns the ids of the open requests, oldest first. */
  ids(): Iterable<number> {
    return this.#open.keys();
  }

  has(id: number): boolean {
    return this.#open.has(id);
  }

  get size(): number {
    return this.#open.size;
  }

  open(id: number, send: Send): void {
    const controller = new AbortController();
    this.#open.set(id, controller);
    void this.#repeat(send, controller.signal);
  }

  close(id: number): void {
    this.#open.get(id)?.abort();
    this.#open.delete(id);
  }

  async #repeat(send: Send, signal: AbortSignal): Promise<void> {
    let unavailableSince: number | undefined;
    for (let attempt = 1; !signal.aborted; attempt++) {
      const failure = await send(signal);
      if (signal.aborted) return;
      // The time counts from the first failure and not from the request's start, because a cold start can take long.
      const now = performance.now();
      unavailableSince = failure?.reason === "executor_unavailable" ? (unavailableSince ?? now) : undefined;
      const unavailableForMs = unavailableSince === undefined ? undefined : now - unavailableSince;
      if (failure) this.#onError({ failure, unavailableForMs });
      const maxDelayMs = failure && isOverTenantLimit(failure) ? OVER_LIMIT_WAIT_MS / 2 : SECOND;
      await sleepOrAbort(backoff(attempt, 25, maxDelayMs), signal);
    }
  }
}
