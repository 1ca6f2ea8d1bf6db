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
  readonly #held = new Map<string, number>();
  readonly #reserve: number;
  #free: number;

  constructor(capacity: number) {
    this.#free = capacity;
    this.#reserve = capacity * RESERVE;
  }

  /** Says whether it was granted. */
  take(holder: string, amount = 1): boolean {
    const [held, left] = [(this.#held.get(holder) ?? 0) + amount, this.#free - amount];
    const most = left >= this.#reserve ? left : Math.ceil(left * SHARE_OF_RESERVE);
    if (amount > 0 && held > most) return false;
    this.#free = left;
    if (held > 0) this.#held.set(holder, held);
    else this.#held.delete(holder);
    return true;
  }

  giveBack(holder: string, amount = 1): void {
    this.take(holder, -amount);
  }
}
