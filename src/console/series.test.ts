import { expect, test } from "vitest";
import { pointsOf } from "./series.ts";

const sample = (seconds: number, latency: number[], errors = 0) => ({
  at: seconds * 1000,
  bounds: [0.01, 0.11, 1],
  functions: [
    { name: "f", calls: latency[0]! + latency[1]!, errors, coldStarts: errors, latency },
    { name: "idle", calls: 7, errors: 7, coldStarts: 1, latency: [] },
  ],
});

test("rates and the percentile cover the time between two samples, and a restart gives no negative rate", () => {
  const samples = [
    sample(0, [1000, 0]),
    sample(2, [1090, 10], 4),
    sample(4, [1090, 10], 4),
    sample(6, [3, 0]),
  ];
  expect(pointsOf(samples)).toEqual([
    { at: 2000, callsPerSecond: 50, errorsPerSecond: 2, coldStarts: 4, p95Ms: [10, 110] },
    { at: 4000, callsPerSecond: 0, errorsPerSecond: 0, coldStarts: 0, p95Ms: undefined },
    { at: 6000, callsPerSecond: 0, errorsPerSecond: 0, coldStarts: 0, p95Ms: undefined },
  ]);
  expect(pointsOf([sample(0, [0, 0]), sample(2, [0, 0, 1])])[0]!.p95Ms).toEqual([110, Infinity]);
});
