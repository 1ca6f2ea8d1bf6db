import { sha256 } from "../../src/base/data.ts";

/** The same seed gives the same throws. */
export function dice(seed: string) {
  let throws = 0;
  const next = () => parseInt(sha256(`${seed} ${throws++}`).slice(0, 8), 16) / 2 ** 32;
  return {
    chance: (share: number) => next() < share,
    between: (least: number, most: number) => least + next() * (most - least),
    shuffled: <T>(items: readonly T[]): T[] =>
      items
        .map((item) => ({ item, rank: next() }))
        .sort((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}

export type Dice = ReturnType<typeof dice>;
