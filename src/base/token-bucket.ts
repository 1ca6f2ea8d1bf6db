import { SECOND } from "./time.ts";

/** A rate limit that allows bursts. It starts full. The limits are given at each use, since a tenant's can change. */
export class TokenBucket {
  #tokens = Infinity;
  #filledAt = 0;

  /** Takes a token and gives 0. If there is none, it gives the milliseconds until there will be one. */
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
