/** Decides how many of one store's calls may run, so that no tenant or function delays another. */

import { FairShare } from "../../base/fair-share.ts";
import { KIB } from "../../base/streams.ts";
import { backoff, SECOND } from "../../base/time.ts";

/** One function gets at most half of its tenant's slots. */
export const SLOTS_PER_TENANT = 128;

/** A replica holds up to 128 MiB of running calls. Each counts as at least one unit. */
const UNIT_BYTES = 32 * KIB;

export function replicaCapacity(): FairShare {
  return new FairShare(4096);
}

export class Slots {
  readonly #store: string;
  readonly #replica: FairShare;
  readonly #byTarget = new FairShare(SLOTS_PER_TENANT);
  /** The targets that the router has refused. Each gets one call after each pause, until one is delivered. */
  readonly #paused = new Map<string, { until: number; pauses: number }>();

  constructor(store: string, replica: FairShare) {
    this.#store = store;
    this.#replica = replica;
  }

  /** Takes a slot for a call, and returns the function that releases it. */
  acquire(target: string, bytes: number, now: number): (() => void) | undefined {
    const units = Math.ceil(bytes / UNIT_BYTES);
    if (now < this.pausedUntil(target) || !this.#byTarget.acquire(target)) return undefined;
    if (!this.#replica.acquire(this.#store, units)) return void this.#byTarget.release(target);
    if (this.#paused.has(target)) this.#pause(target, now);
    return () => {
      this.#byTarget.release(target);
      this.#replica.release(this.#store, units);
    };
  }

  /** Returns whether the store has a slot for the target. The replica may still have none. */
  hasRoom(target: string, now: number): boolean {
    if (now < this.pausedUntil(target) || !this.#byTarget.acquire(target)) return false;
    this.#byTarget.release(target);
    return true;
  }

  pausedUntil(target: string): number {
    return this.#paused.get(target)?.until ?? 0;
  }

  onNotDelivered(target: string, now: number): void {
    if (!this.#paused.has(target)) this.#pause(target, now);
  }

  resume(target: string): void {
    this.#paused.delete(target);
  }

  #pause(target: string, now: number): void {
    const pauses = (this.#paused.get(target)?.pauses ?? 0) + 1;
    this.#paused.set(target, { pauses, until: now + backoff(pauses, SECOND / 10, 5 * SECOND) });
  }
}
