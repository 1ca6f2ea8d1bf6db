/** A token bucket for rate limits. */

import { SECOND } from "./time.ts";

/**
 * A rate limit that allows bursts. It starts full. Each call passes the limits, because a tenant's can
 * change.
 */
export class TokenBucket {
  #tokens = Infinity;
  #filledAt = 0;

  /**
   * Takes a token and returns 0. If the bucket is empty, it returns the milliseconds until the next token.
   */
  take(perSecond: number, burst: number, now: number): number {
    this.#tokens = this.tokensAt(perSecond, burst, now);
    this.#filledAt = now;
    if (this.#tokens < 1) return ((1 - this.#tokens) * SECOND) / perSecond;
    this.#tokens--;
    return 0;
  }

  tokensAt(perSecond: number, burst: number, now: number): number {
    return Math.min(burst, this.#tokens + (perSecond * (now - this.#filledAt)) / SECOND);
  }
}
