/** A list of callbacks for change events. */

import type { Logger } from "./log.ts";

/**
 * A set of callbacks. If one throws, the error is logged and the others still run, because one tenant's
 * object must not stop the work for every tenant. Without a log, the error is rethrown.
 */
export class Listeners<Arguments extends unknown[]> {
  readonly #listeners = new Set<(...args: Arguments) => void>();
  readonly #log?: Logger;

  constructor(log?: Logger) {
    this.#log = log;
  }

  /** Adds a listener, calls it with each of `present`, and returns a function that removes it. */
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
