import { getOrCreate } from "../base/data.ts";
import { TokenBucket } from "../base/token-bucket.ts";

const BURST = 2_000;
const PER_SECOND = 5;

/** A write that was not made. A `WorkQueue` runs its key again when the namespace may write. */
export class WriteRateError extends Error {
  readonly waitMs: number;

  constructor(waitMs: number) {
    super("the namespace's statuses are being written as fast as they may be");
    this.waitMs = waitMs;
  }
}

/**
 * A token bucket for each namespace, for writes that no call waits for. All tenants share the API server, and the
 * statuses of one tenant's thousands of objects would otherwise keep it busy for minutes.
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
    // A full bucket is the same as a new one, so none is kept for a tenant that has left.
    for (const [other, bucket] of this.#buckets)
      if (bucket.tokensAt(PER_SECOND, BURST, now) === BURST) this.#buckets.delete(other);
  }
}
