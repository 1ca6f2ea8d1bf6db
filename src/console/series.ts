/** Converts samples of counters into the points of the charts. */

import type { Counts, Sample } from "./api-types.ts";

export interface Point {
  at: number;
  callsPerSecond: number;
  errorsPerSecond: number;
  coldStarts: number;
  /** The bounds of the histogram's bucket that has the 95th percentile. Absent if there were no calls in the interval. */
  p95Ms?: [from: number, to: number];
}

/** Returns a point for each sample after the first, which covers all of the sample's functions. */
export function pointsOf(samples: Sample[]): Point[] {
  const totals = samples.map(({ at, bounds, functions }) => {
    const sum = (count: (each: Counts) => number) =>
      functions.reduce((total, each) => total + count(each), 0);
    return {
      at,
      bounds,
      calls: sum(({ calls }) => calls),
      errors: sum(({ errors }) => errors),
      coldStarts: sum(({ coldStarts }) => coldStarts),
      latency: bounds.map((_, i) => sum(({ latency }) => latency[i] ?? 0)),
    };
  });
  return totals.flatMap((now, i) => {
    const before = totals[i - 1];
    if (!before || now.at <= before.at) return [];
    // A counter decreases when a component restarts, or when a pod did not respond.
    const growth = (a: number, b = 0) => Math.max(a - b, 0);
    const seconds = (now.at - before.at) / 1000;
    const latency = now.latency.map((calls, bucket) => growth(calls, before.latency[bucket]));
    return {
      at: now.at,
      callsPerSecond: growth(now.calls, before.calls) / seconds,
      errorsPerSecond: growth(now.errors, before.errors) / seconds,
      coldStarts: growth(now.coldStarts, before.coldStarts),
      p95Ms: quantileMs(0.95, latency, now.bounds),
    };
  });
}

/** The last bucket has no upper bound. */
function quantileMs(share: number, buckets: number[], bounds: number[]): Point["p95Ms"] {
  let rank = share * buckets.reduce((sum, calls) => sum + calls, 0);
  for (const [i, calls] of buckets.entries()) {
    if (calls > 0 && rank <= calls)
      return [1000 * (bounds[i - 1] ?? 0), i < bounds.length - 1 ? 1000 * (bounds[i] ?? 0) : Infinity];
    rank -= calls;
  }
  return undefined;
}
