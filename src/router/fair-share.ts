/**
 * Divides something scarce with no fixed quotas: nobody may hold more than is left free. So one holder can have half,
 * and the next half of the rest. Nothing is taken back, and they even out as they give back.
 */
export class FairShare {
  readonly #held = new Map<string, number>();
  #free: number;

  constructor(capacity: number) {
    this.#free = capacity;
  }

  /** Says whether it was granted. */
  take(holder: string, amount = 1): boolean {
    const held = (this.#held.get(holder) ?? 0) + amount;
    if (amount > 0 && held > this.#free - amount) return false;
    this.#free -= amount;
    if (held > 0) this.#held.set(holder, held);
    else this.#held.delete(holder);
    return true;
  }

  giveBack(holder: string, amount = 1): void {
    this.take(holder, -amount);
  }
}
