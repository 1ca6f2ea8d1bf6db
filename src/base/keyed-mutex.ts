/** Runs the work of each key one piece at a time, in the order in which it came. An idle key costs nothing. */
export class Lanes {
  readonly #last = new Map<string, Promise<unknown>>();

  run<T>(key: string, work: () => Promise<T>): Promise<T> {
    const mine = (this.#last.get(key) ?? Promise.resolve()).then(work, work);
    this.#last.set(key, mine);
    return mine.finally(() => this.#last.get(key) === mine && this.#last.delete(key));
  }
}
