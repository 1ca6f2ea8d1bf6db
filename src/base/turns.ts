import { onAbort } from "./time.ts";

/** If `until` aborts before the work has begun, it never begins, and this rejects with the signal's reason. */
export type Turns = <T>(work: () => Promise<T>, until?: AbortSignal) => Promise<T>;

/** Gives a function that runs at most `width` pieces of work at a time, in the order in which they came. */
export function takingTurns(width: number): Turns {
  const waiting = new Set<() => void>();
  let running = 0;

  const wait = (until?: AbortSignal) =>
    new Promise<void>((resolve, reject) => {
      const begin = () => {
        detach();
        resolve();
      };
      const detach = onAbort(until, () => {
        waiting.delete(begin);
        reject(until?.reason as Error);
      });
      waiting.add(begin);
    });

  return async (work, until) => {
    until?.throwIfAborted();
    if (running < width) running++;
    else await wait(until);
    try {
      return await work();
    } finally {
      const [next] = waiting;
      if (next && waiting.delete(next)) next();
      else running--;
    }
  };
}
