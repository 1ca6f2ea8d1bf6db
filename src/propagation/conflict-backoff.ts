/** Slows down the writes to a target Secret whose data another program, such as a GitOps tool, keeps resetting. */

import { backoff, MINUTE, SECOND } from "../base/time.ts";

/** This many resets in a row are corrected without delay. */
const RESETS_TOLERATED = 3;

export class ConflictBackoff {
  #last?: { digest: string; resets: number; nextWriteAt: number };

  /** Returns how long to wait before writing the data that has this digest. New data is never delayed. */
  delayBefore(digest: string, now: number): number {
    return digest === this.#last?.digest ? Math.max(0, this.#last.nextWriteAt - now) : 0;
  }

  /** Records a write. It counts as a reset if the same data had to be written again within a minute of the delay. */
  recordWrite(digest: string, now: number): void {
    const last = this.#last;
    const resets = digest === last?.digest && now < last.nextWriteAt + MINUTE ? last.resets + 1 : 0;
    const delayMs =
      resets < RESETS_TOLERATED ? 0 : backoff(resets - RESETS_TOLERATED + 1, 5 * SECOND, 5 * MINUTE);
    this.#last = { digest, resets, nextWriteAt: now + delayMs };
  }
}
