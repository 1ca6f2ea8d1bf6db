export type Row = Record<string, string | number>;

export interface Benchmark {
  summary: string;
  run(dir: string): Promise<Row[]>;
}

export function percentile(samples: number[], share: number): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil(share * samples.length) - 1] ?? NaN;
}

export const median = (samples: number[]) => percentile(samples, 0.5);

/** Three significant digits: more would claim a precision that no run has. */
export const rounded = (value: number) => Number(value.toPrecision(3));

export const spread = (samples: number[]) =>
  `${rounded(Math.min(...samples))} to ${rounded(Math.max(...samples))}`;

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}
