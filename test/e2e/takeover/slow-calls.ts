/**
 * Filters out the warm requests that Fission's own executor makes slow in dynamic mode.
 * docs/guides/operators/upgrade.md gives the causes.
 */

import type { SlowCall } from "./load-plan.ts";
import { FISSION } from "./fission-install.ts";
import type { InvariantWatcher } from "./invariant-watcher.ts";

/** The paths of the tenant that was onboarded after Fission's router had started. */
const ONBOARDED_LATER = ["/team-b/stored", "/clash"];

/**
 * The paths of all pool functions. In a rollback, Fission's tenant controller writes each FissionTenant, and
 * Fission's executor then deletes these pods.
 */
const POOLED = [...ONBOARDED_LATER, "/default/literal", "/team-a/secret", "/team-a/built"];

/** Returns the slow requests that Fission's executor does not explain. */
export function unexplained(
  slow: SlowCall[],
  watcher: InvariantWatcher,
  { isRollback = false } = {},
): string[] {
  const isCausedByFission = ({ path, startedAt }: SlowCall) =>
    FISSION.mode === "dynamic" &&
    (isRollback ? POOLED : ONBOARDED_LATER).includes(path) &&
    watcher.hadFissionExecutorAt(startedAt);
  return slow.filter((call) => !isCausedByFission(call)).map(({ description }) => description);
}
