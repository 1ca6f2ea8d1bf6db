/** Which warm calls Fission makes slow by itself. docs/upgrade.md has the causes. Any other slow call is our fault. */
import type { SlowCall } from "./load-plan.ts";
import { OLD } from "./old-side.ts";
import type { Witness } from "./witness.ts";

/** In dynamic mode, those of the tenant that was onboarded after Fission's router had started. */
const ONBOARDED_LATER = OLD.mode === "dynamic" ? ["/team-b/stored", "/clash"] : [];

/** A router of Fission's that has just started asks its executor for these, which may not be ready yet. */
const DEPLOYED = ["/team-a/deployed", "/team-a/boxed"];

export function unexplained(slow: SlowCall[], witness: Witness, { isRollback = false } = {}): string[] {
  const paths = isRollback ? [...ONBOARDED_LATER, ...DEPLOYED] : ONBOARDED_LATER;
  return slow
    .filter(({ path, startedAt }) => !paths.includes(path) || !witness.hadOldExecutorAt(startedAt))
    .map(({ description }) => description);
}
