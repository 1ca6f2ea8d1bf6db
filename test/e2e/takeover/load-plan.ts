/** What passes between the test and the load's pod. */

export const CONTROL_PORT = 8080;

/** To most clients, a warm call that takes longer has failed. */
export const SLOW_MS = 2000;

export interface Plan {
  router: string;
  /** For each path, what its answer says before the pod's name. */
  warm: Record<string, string>;
  /** New functions go to each of these in turn. */
  tenants: string[];
  /** Those whose Environment has a builder. */
  building: string[];
}

export const WORK = ["kept", "fresh", "cold starts", "builds", "writes"] as const;
export type Work = (typeof WORK)[number];

export interface SlowCall {
  path: string;
  startedAt: number;
  description: string;
}

/** Work counts towards the phase in which it ends. */
export interface Tally {
  succeeded: Record<Work, number>;
  failed: number;
  /** The first few. */
  failures: string[];
  /** Requests that met a kept connection which the router had just closed. Each was sent again. */
  resets: string[];
  /** The pods that have answered each warm path. */
  pods: Record<string, string[]>;
  /** The warm calls that took longer than `SLOW_MS`. */
  slow: SlowCall[];
  slowestMs: number;
}

export type Report = Record<string, Tally>;
