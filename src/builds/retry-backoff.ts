/** Decides when a failed build that has used all its attempts is started again. */

import { getOrCreate } from "../base/data.ts";
import { backoff, MINUTE } from "../base/time.ts";
import { keyOf, type Ref } from "../kube/objects.ts";

/**
 * Failures that can end without any watch event: storage has space again, a clock is corrected, or a server
 * is back.
 */
const TRANSIENT_REASONS = ["SourceUnavailable", "UploadFailed"];

interface RetryState {
  /** The hash of the source, the command and the builder. The backoff restarts when it changes. */
  attemptHash: string;
  count: number;
  dueAt?: number;
}

/** The state is only in memory, so a new leader begins with the shortest delay again. */
export class RetryBackoff {
  readonly #byPackage = new Map<string, RetryState>();
  readonly #initialDelayMs: number;

  constructor(initialDelayMs: number) {
    this.#initialDelayMs = initialDelayMs;
  }

  /**
   * Returns the time until the next retry, or `undefined` if the user must fix the failure. When a retry is
   * due, it returns 0 once, and the next call starts a longer delay.
   */
  takeDelayMs(pkg: Ref, attemptHash: string, reason: string): number | undefined {
    if (!TRANSIENT_REASONS.includes(reason)) return undefined;
    if (this.#byPackage.get(keyOf(pkg))?.attemptHash !== attemptHash) this.forget(pkg);
    const state = getOrCreate(this.#byPackage, keyOf(pkg), (): RetryState => ({ attemptHash, count: 0 }));
    state.dueAt ??= performance.now() + backoff(++state.count, this.#initialDelayMs, 30 * MINUTE);
    const waitMs = Math.max(state.dueAt - performance.now(), 0);
    if (waitMs === 0) state.dueAt = undefined;
    return waitMs;
  }

  forget(pkg: Ref): void {
    this.#byPackage.delete(keyOf(pkg));
  }
}
