import type { SlowCall } from "./load-plan.ts";
import { OLD } from "./old-side.ts";
import type { Witness } from "./witness.ts";

/** In dynamic mode, those of the tenant that was onboarded after Fission's router had started. */
const ONBOARDED_LATER = OLD.mode === "dynamic" ? ["/team-b/stored", "/clash"] : [];

/** Leaves out the calls that Fission's executor makes slow by itself. docs/upgrade.md has the cause. */
export function unexplained(slow: SlowCall[], witness: Witness): string[] {
  return slow
    .filter(({ path, startedAt }) => !ONBOARDED_LATER.includes(path) || !witness.hadOldExecutorAt(startedAt))
    .map(({ description }) => description);
}
