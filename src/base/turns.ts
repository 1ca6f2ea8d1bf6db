export type Turns = <T>(work: () => Promise<T>) => Promise<T>;

/** Gives a function that runs at most `width` pieces of work at a time, in the order in which they came. */
export function takingTurns(width: number): Turns {
  const waiting: (() => void)[] = [];
  let running = 0;
  return async (work) => {
    if (running < width) running++;
    else await new Promise<void>((resolve) => waiting.push(resolve));
    try {
      return await work();
    } finally {
      const next = waiting.shift();
      if (next) next();
      else running--;
    }
  };
}
