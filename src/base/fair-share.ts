/**
 * Divides a capacity among tenants without fixed quotas. One tenant can use at most half of the capacity that
 * other tenants are not using. A dozen tenants could use nearly all of it that way, so the last quarter is
 * given out in smaller shares. Nothing is taken back from a tenant: the shares even out as tenants release
 * what they use.
 */

/** The fraction of the capacity that is reserved for tenants that use little. */
const RESERVE = 1 / 4;

/** When only the reserve is left, one tenant can use at most this fraction of what is free. */
const SHARE_OF_RESERVE = 1 / 16;

export class FairShare {
  readonly #used = new Map<string, number>();
  readonly #reserve: number;
  #free: number;

  constructor(capacity: number) {
    this.#free = capacity;
    this.#reserve = capacity * RESERVE;
  }

  /** Takes `amount` for the tenant if its share allows that, and returns whether it did. */
  acquire(tenant: string, amount = 1): boolean {
    const [used, left] = [(this.#used.get(tenant) ?? 0) + amount, this.#free - amount];
    const max = left >= this.#reserve ? left : Math.ceil(left * SHARE_OF_RESERVE);
    if (amount > 0 && used > max) return false;
    this.#free = left;
    if (used > 0) this.#used.set(tenant, used);
    else this.#used.delete(tenant);
    return true;
  }

  release(tenant: string, amount = 1): void {
    this.acquire(tenant, -amount);
  }
}
