/** Limits how many asynchronous tasks run at the same time. */

import pLimit from "p-limit";
import { getOrCreate } from "./data.ts";
import { onAbort } from "./time.ts";

/** Runs `task` when there is room. If `signal` aborts while the task waits for room, it never starts and the promise rejects. */
export type Limiter = <T>(task: () => Promise<T>, signal?: AbortSignal) => Promise<T>;

/** Returns a limiter that starts tasks in the order in which they were added. */
export function createLimiter(concurrency: number): Limiter {
  const limit = pLimit(concurrency);
  return (task, signal) => {
    // p-limit cannot remove one entry from its queue. An abort clears this variable, which frees what the task holds.
    let queued: typeof task | undefined = task;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const whileQueued = limit.activeCount < concurrency ? undefined : signal;
      const removeListener = onAbort(whileQueued, () => {
        queued = undefined;
        reject(signal?.reason as Error);
      });
      limit(() => {
        removeListener();
        return queued?.().then(resolve);
      }).catch(reject);
    });
  };
}

/** Has one limiter for each key that has tasks. With a concurrency of 1, it is a mutex for each key. */
export class KeyedLimiter {
  readonly #concurrency: number;
  readonly #byKey = new Map<string, { limit: Limiter; tasks: number }>();

  constructor(concurrency: number) {
    this.#concurrency = concurrency;
  }

  async run<T>(key: string, task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const entry = getOrCreate(this.#byKey, key, () => ({
      limit: createLimiter(this.#concurrency),
      tasks: 0,
    }));
    entry.tasks++;
    try {
      return await entry.limit(task, signal);
    } finally {
      if (--entry.tasks === 0) this.#byKey.delete(key);
    }
  }
}
