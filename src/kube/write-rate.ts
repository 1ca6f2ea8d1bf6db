import { SECOND } from "../base/time.ts";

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
  /** When each bucket will be full again. */
  readonly #fullAt = new Map<string, number>();

  /** Counts one write, or throws `WriteRateError`. */
  take(namespace: string): void {
    const now = performance.now();
    const fullAt = Math.max(this.#fullAt.get(namespace) ?? 0, now) + SECOND / PER_SECOND;
    const waitMs = fullAt - now - (BURST * SECOND) / PER_SECOND;
    if (waitMs > 0) throw new WriteRateError(Math.ceil(waitMs));
    for (const [other, time] of this.#fullAt) if (time <= now) this.#fullAt.delete(other);
    this.#fullAt.set(namespace, fullAt);
  }
}
