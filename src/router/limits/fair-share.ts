/** The part of the capacity that is kept for holders who have little. */
const RESERVE = 1 / 4;

/** The most of what is free that a holder may have, once only the reserve is left. */
const SHARE_OF_RESERVE = 1 / 16;

/**
 * Divides something scarce with no fixed quotas: nobody may hold more than is left free. So one holder can have half,
 * and the next half of the rest. A dozen would leave nothing that way, so the last quarter goes in smaller shares.
 * Nothing is taken back, and they even out as they give back.
 */
export class FairShare {
  readonly #used = new Map<string, number>();
  readonly #reserve: number;
  #free: number;

  constructor(capacity: number) {
    this.#free = capacity;
    this.#reserve = capacity * RESERVE;
  }

  /** Says whether it was granted. */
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
