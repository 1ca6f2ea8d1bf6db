/** The warm calls that Fission's executor makes slow by itself, in dynamic mode. docs/guides/operators/upgrade.md has the causes. */
import type { SlowCall } from "./load-plan.ts";
import { OLD } from "./fission-install.ts";
import type { Witness } from "./invariant-watcher.ts";

/** Those of the tenant that was onboarded after Fission's router had started. */
const ONBOARDED_LATER = ["/team-b/stored", "/clash"];

/** In a rollback Fission's tenant controller writes each FissionTenant, and its executor then deletes their pods. */
const POOLED = [...ONBOARDED_LATER, "/default/literal", "/team-a/secret", "/team-a/built"];

/** Gives the slow calls that Fission does not explain. */
export function unexplained(slow: SlowCall[], witness: Witness, { isRollback = false } = {}): string[] {
  const isFissions = ({ path, startedAt }: SlowCall) =>
    OLD.mode === "dynamic" &&
    (isRollback ? POOLED : ONBOARDED_LATER).includes(path) &&
    witness.hadOldExecutorAt(startedAt);
  return slow.filter((call) => !isFissions(call)).map(({ description }) => description);
}
