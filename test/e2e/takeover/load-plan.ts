/** Defines the messages between the test and the load generator's pod. */

export const CONTROL_PORT = 8080;

/** A warm request that takes longer than this counts as failed, as it would for most clients. */
export const SLOW_MS = 2000;

export interface LoadPlan {
  router: string;
  /** For each path, the text that its response has before the pod's name. */
  warm: Record<string, string>;
  /** The tenants in which new functions are created, in turn. */
  tenants: string[];
  /** The tenants whose Environment has a builder. */
  building: string[];
}

export const WORK = ["kept", "fresh", "cold starts", "builds", "writes"] as const;
export type Work = (typeof WORK)[number];

export interface SlowCall {
  path: string;
  startedAt: number;
  description: string;
}

/** The results of one phase. Work counts towards the phase in which it ends. */
export interface PhaseResults {
  succeeded: Record<Work, number>;
  failed: number;
  /** The messages of the first 20 failures. */
  failures: string[];
  /** Requests on a keep-alive connection that the router had just closed. Each was retried. */
  resets: string[];
  /** The pods that have answered each warm path. */
  pods: Record<string, string[]>;
  /** The warm calls that took longer than `SLOW_MS`. */
  slow: SlowCall[];
  slowestMs: number;
}

export type LoadReport = Record<string, PhaseResults>;
