/**
 * Defines a scenario, which is a benchmark in which platforms take turns on real nodes, and summarizes its
 * samples.
 */

import { median, percentile, rounded, spread, type Row } from "../report.ts";
import type { PlatformConfig, Sample } from "./types.ts";
import type { Platform } from "./platform.ts";

export const CLADDING: PlatformConfig = { name: "Cladding", product: "cladding" };
export const FISSION: PlatformConfig = { name: "Fission", product: "fission" };

const dynamic = { tenancy: { mode: "dynamic" } };
export const CLADDING_DYNAMIC: PlatformConfig = { ...CLADDING, name: "Cladding dynamic", values: dynamic };
export const FISSION_DYNAMIC: PlatformConfig = { ...FISSION, name: "Fission dynamic", values: dynamic };

export interface ScenarioRun {
  /**
   * Runs one round while the other platforms are idle. `previous` holds all platforms' samples from the last
   * round. The first round is a warm-up, and is not reported.
   */
  round: (previous: Sample[]) => Promise<Sample[]>;
  /** Runs after the last round, on all platforms at once. Use it for counts, and not for timings. */
  finish?: () => Promise<Sample[]>;
}

/**
 * A bound on the ratio of two platforms' results. It compares their medians, or the quantile given by
 * `share`.
 */
export interface RatioTarget {
  measure: string;
  of: string;
  to: string;
  share?: number;
  atMost?: number;
  atLeast?: number;
}

export interface Scenario {
  summary: string;
  /** The platforms of one group run at the same time. The groups run one after another. */
  groups: PlatformConfig[][];
  rounds: number;
  prepare(platform: Platform): Promise<ScenarioRun>;
  targets: RatioTarget[];
}

export const againstFission = (measure: string, bound: Partial<RatioTarget>): RatioTarget => ({
  measure,
  of: CLADDING.name,
  to: FISSION.name,
  ...bound,
});

export const valuesOf = (samples: Sample[], measure: string, of: string) =>
  samples.filter((each) => each.measure === measure && each.of === of).map(({ value }) => value);

/** The fewest samples for which a p95 is meaningful. */
const SAMPLES_FOR_P95 = 20;

export function rowsOf(samples: Sample[], targets: RatioTarget[]): Row[] {
  return [...new Set(samples.map(({ measure }) => measure))].flatMap((measure) => {
    const names = new Set(samples.filter((each) => each.measure === measure).map(({ of }) => of));
    const rows = [...names].map((of) => {
      const values = valuesOf(samples, measure, of);
      const p95 = values.length < SAMPLES_FOR_P95 ? "" : rounded(percentile(values, 0.95));
      return { measure, of, median: rounded(median(values)), p95, range: spread(values), target: "" };
    });
    const ratios = targets
      .filter((each) => each.measure === measure && names.has(each.of) && names.has(each.to))
      .map((target) => ratioRow(samples, target));
    return [...rows, ...ratios];
  });
}

function ratioRow(samples: Sample[], { measure, of, to, share = 0.5, atMost, atLeast }: RatioTarget): Row {
  const [value, baseline] = [of, to].map((name) => percentile(valuesOf(samples, measure, name), share)) as [
    number,
    number,
  ];
  const isMet = atLeast === undefined ? value <= baseline * (atMost ?? 1) : value >= baseline * atLeast;
  const bound = atLeast === undefined ? `at most ${atMost}` : `at least ${atLeast}`;
  return {
    measure,
    of: `${of} / ${to}`,
    median: share === 0.5 ? rounded(value / baseline) : "",
    p95: share === 0.5 ? "" : rounded(value / baseline),
    range: "",
    target: (atMost ?? atLeast) === undefined ? "" : `${bound}: ${isMet ? "met" : "missed"}`,
  };
}
