import { MINUTE, SECOND } from "../base/time.ts";

/** This many resets in a row are put right at once. */
const RESETS_TOLERATED = 3;
const LONGEST_PAUSE_MS = 5 * MINUTE;

/** Notices that something keeps undoing our writes to a target, as a GitOps tool does, and slows our side of it. */
export class Contest {
  #digest?: string;
  #resets = 0;
  #wroteAt = -Infinity;

  /** How long to wait before writing this content. New content never waits. */
  pauseBefore(digest: string, now: number): number {
    if (digest !== this.#digest || this.#resets < RESETS_TOLERATED) return 0;
    return Math.max(0, this.#wroteAt + this.#pauseMs - now);
  }

  wrote(digest: string, now: number): void {
    const isReset = digest === this.#digest && now - this.#wroteAt < this.#pauseMs + MINUTE;
    this.#resets = isReset ? this.#resets + 1 : 0;
    this.#digest = digest;
    this.#wroteAt = now;
  }

  get #pauseMs(): number {
    return Math.min(5 * SECOND * 2 ** (this.#resets - RESETS_TOLERATED), LONGEST_PAUSE_MS);
  }
}
