/** Divides a tenant's provisioned pods among its Functions and aliases, and an alias's among its versions. It is pure. */

import { limitsOf, sharesPods } from "../../api/defaults.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import type { ProvisionedSettings } from "./settings.ts";

export interface PodLimit {
  pods: number;
  /** A sentence that names the limit, and says how to raise it. */
  message: string;
}

export function lowestLimit(first: PodLimit, ...others: PodLimit[]): PodLimit {
  return others.reduce((lowest, limit) => (limit.pods < lowest.pods ? limit : lowest), first);
}

/** Returns the most pods that a `poolmgr` function can have. */
export function poolPodLimitOf(fn: Fn, env: Environment | undefined): PodLimit {
  const { maxPods, onceOnly } = limitsOf(fn);
  return env && sharesPods(env) && !onceOnly
    ? { pods: 1, message: "All functions of this Environment share one pod." }
    : { pods: maxPods, message: `The function's concurrency is ${maxPods}. Raise it with --concurrency.` };
}

/** Returns the limit on all provisioned pods of a tenant. A fifth of its budget stays free for cold starts. */
export function tenantLimit(
  { maxPerTenant }: ProvisionedSettings,
  functionPods: number | undefined,
): PodLimit {
  const ofInstall = {
    pods: maxPerTenant,
    message: `The tenant's functions and aliases share ${maxPerTenant} provisioned pod(s). An administrator can raise executor.provisionedConcurrency.maxPerTenant.`,
  };
  if (functionPods === undefined) return ofInstall;
  const pods = functionPods - Math.ceil(functionPods / 5);
  return lowestLimit(ofInstall, {
    pods,
    message: `The tenant's functions and aliases share ${pods} provisioned pod(s), so that the rest of its functionPods budget of ${functionPods} stays free for cold starts. An administrator can raise the budget.`,
  });
}

/**
 * Returns the pods that each of `wanted` gets, out of `limit`. Small demands are met in full, and the others get
 * equal parts of the rest, so one large target takes nothing from a small one.
 */
export function fairShares(wanted: number[], limit: number): number[] {
  const shares = wanted.map(() => 0);
  let left = limit;
  const smallestFirst = [...wanted.entries()].sort(([, a], [, b]) => a - b);
  for (const [done, [index, pods]] of smallestFirst.entries()) {
    shares[index] = Math.min(pods, Math.floor(left / (wanted.length - done)));
    left -= shares[index];
  }
  return shares;
}

/**
 * Divides pods between one or two targets by their percentages of the requests. From two pods on, each target gets
 * at least one, so that neither has cold starts.
 */
export function splitPods(pods: number, shares: Map<string, number>): Map<string, number> {
  const [first, second] = shares;
  if (!first || !second) return new Map(first && [[first[0], pods]]);
  const least = Number(pods >= 2);
  const ofFirst = Math.min(Math.max(Math.round((pods * first[1]) / 100), least), pods - least);
  return new Map([
    [first[0], ofFirst],
    [second[0], pods - ofFirst],
  ]);
}
