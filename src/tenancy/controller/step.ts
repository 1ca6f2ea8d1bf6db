/** Describes one step of provisioning. `desired.ts` builds the steps, and `apply.ts` applies them. */

import type { ConditionState } from "../../kube/conditions.ts";
import type { Manifest } from "../../kube/kinds.ts";

/** A group of objects whose result is reported in one condition of the tenant. */
export interface ProvisioningStep {
  condition: string;
  /** The condition's state after the step has succeeded. If it is absent, the condition is removed. */
  done: ConditionState | undefined;
  objects: Manifest[];
  /** Objects to delete, which an earlier setting may have created. */
  unwanted: Manifest[];
  /** Returns whether an entry must be removed from the step's Secrets, whoever wrote it. */
  isBanned?: (entry: string) => boolean;
}
