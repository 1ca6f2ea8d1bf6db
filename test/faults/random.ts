/** Provides seeded random choices, so that a failed run can be repeated. */

import { sha256 } from "../../src/base/data.ts";

/** Returns a generator. The same seed produces the same sequence. */
export function seededRandom(seed: string) {
  let draws = 0;
  const next = () => parseInt(sha256(`${seed} ${draws++}`).slice(0, 8), 16) / 2 ** 32;
  return {
    chance: (probability: number) => next() < probability,
    between: (min: number, max: number) => min + next() * (max - min),
    shuffled: <T>(items: readonly T[]): T[] =>
      items
        .map((item) => ({ item, rank: next() }))
        .sort((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}

export type SeededRandom = ReturnType<typeof seededRandom>;
