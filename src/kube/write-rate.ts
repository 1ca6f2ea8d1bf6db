/** Limits the rate of status writes in each namespace. */

import { getOrCreate } from "../base/data.ts";
import { TokenBucket } from "../base/token-bucket.ts";

const BURST = 2_000;
const PER_SECOND = 5;

/** Thrown in place of a write that is over the limit. The work queue retries the key when there is room. */
export class WriteRateError extends Error {
  readonly waitMs: number;

  constructor(waitMs: number) {
    super("the namespace has reached its limit on status writes");
    this.waitMs = waitMs;
  }
}

/**
 * A token bucket for each namespace, for writes that no request waits for. All tenants share the API server,
 * and the statuses of one tenant's thousands of objects would otherwise keep it busy for minutes.
 */
export class WriteRate {
  readonly #buckets = new Map<string, TokenBucket>();

  /** Counts one write, or throws `WriteRateError`. */
  take(namespace: string): void {
    const now = performance.now();
    const waitMs = getOrCreate(this.#buckets, namespace, () => new TokenBucket()).take(
      PER_SECOND,
      BURST,
      now,
    );
    if (waitMs > 0) throw new WriteRateError(Math.ceil(waitMs));
    // Drop full buckets, which are the same as new ones, so that none is kept for a tenant that has left.
    for (const [other, bucket] of this.#buckets)
      if (bucket.tokensAt(PER_SECOND, BURST, now) === BURST) this.#buckets.delete(other);
  }
}
