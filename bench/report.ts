/** Defines a benchmark's result, and the statistics that the benchmarks share. */

export type Row = Record<string, string | number>;

export interface Benchmark {
  summary: string;
  run(dir: string): Promise<Row[]>;
}

export function percentile(samples: number[], share: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil(share * samples.length) - 1] ?? NaN;
}

export const median = (samples: number[]) => percentile(samples, 0.5);

/** Rounds to three significant digits. No run is more precise than that. */
export const rounded = (value: number) => Number(value.toPrecision(3));

export const spread = (samples: number[]) =>
  `${rounded(Math.min(...samples))} to ${rounded(Math.max(...samples))}`;

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}
