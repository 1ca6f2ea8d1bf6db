import type { Logger } from "./log.ts";

/**
 * Functions to call when something changes. One that throws is logged, and stops neither the others nor the caller, since
 * one tenant's object could otherwise stop the work for all. Without a log, its error is thrown.
 */
export class Listeners<Arguments extends unknown[]> {
  readonly #listeners = new Set<(...args: Arguments) => void>();
  readonly #log?: Logger;

  constructor(log?: Logger) {
    this.#log = log;
  }

  /** It is first called with each of `present`. Gives the way to remove it. */
  add(listener: (...args: Arguments) => void, present: Iterable<Arguments> = []): () => void {
    this.#listeners.add(listener);
    for (const args of present) this.#callOne(listener, args);
    return () => void this.#listeners.delete(listener);
  }

  call(...args: Arguments): void {
    for (const listener of this.#listeners) this.#callOne(listener, args);
  }

  #callOne(listener: (...args: Arguments) => void, args: Arguments): void {
    try {
      listener(...args);
    } catch (error) {
      if (!this.#log) throw error;
      this.#log.error("a listener has failed", { error, stack: error instanceof Error && error.stack });
    }
  }
}
