/** A benchmark in which platforms take turns, each on a real node of its own. */
import { median, percentile, rounded, spread, type Row } from "../report.ts";
import type { Entrant, Sample } from "./entrant.ts";
import type { Side } from "./platform.ts";

export const CLADDING: Entrant = { name: "Cladding", platform: "cladding" };
export const FISSION: Entrant = { name: "Fission", platform: "fission" };

export interface Attempt {
  /** Runs while no other entrant does. It is given all entrants' last round. The first is a trial, and not reported. */
  round: (previous: Sample[]) => Promise<Sample[]>;
  /** Runs on all entrants at once, so it is for counts and not for times. */
  finish?: () => Promise<Sample[]>;
}

/** A bound on the ratio of two entrants' medians, or of another `share` of their samples. */
export interface Target {
  measure: string;
  of: string;
  to: string;
  share?: number;
  atMost?: number;
  atLeast?: number;
}

export interface Contest {
  summary: string;
  /** The entrants of a heat are up at the same time. */
  heats: Entrant[][];
  rounds: number;
  prepare(side: Side): Promise<Attempt>;
  targets: Target[];
}

export const againstFission = (measure: string, bound: Partial<Target>): Target => ({
  measure,
  of: CLADDING.name,
  to: FISSION.name,
  ...bound,
});

export const valuesOf = (samples: Sample[], measure: string, of: string) =>
  samples.filter((each) => each.measure === measure && each.of === of).map(({ value }) => value);

/** Fewer say nothing about a tail. */
const SAMPLES_FOR_P95 = 20;

export function rowsOf(samples: Sample[], targets: Target[]): Row[] {
  return [...new Set(samples.map(({ measure }) => measure))].flatMap((measure) => {
    const names = new Set(samples.filter((each) => each.measure === measure).map(({ of }) => of));
    const figures = [...names].map((of) => {
      const values = valuesOf(samples, measure, of);
      const p95 = values.length < SAMPLES_FOR_P95 ? "" : rounded(percentile(values, 0.95));
      return { measure, of, median: rounded(median(values)), p95, range: spread(values), target: "" };
    });
    const ratios = targets
      .filter((each) => each.measure === measure && names.has(each.of) && names.has(each.to))
      .map((target) => ratioRow(samples, target));
    return [...figures, ...ratios];
  });
}

function ratioRow(samples: Sample[], { measure, of, to, share = 0.5, atMost, atLeast }: Target): Row {
  const [ours, theirs] = [of, to].map((name) => percentile(valuesOf(samples, measure, name), share)) as [
    number,
    number,
  ];
  const holds = atLeast === undefined ? ours <= theirs * (atMost ?? 1) : ours >= theirs * atLeast;
  const bound = atLeast === undefined ? `at most ${atMost}` : `at least ${atLeast}`;
  return {
    measure,
    of: `${of} / ${to}`,
    median: share === 0.5 ? rounded(ours / theirs) : "",
    p95: share === 0.5 ? "" : rounded(ours / theirs),
    range: "",
    target: (atMost ?? atLeast) === undefined ? "" : `${bound}: ${holds ? "met" : "missed"}`,
  };
}
