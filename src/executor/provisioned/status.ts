/** Computes the condition `Provisioned` and the `provisioned...` status fields of a Function or an alias. It is pure. */

import { SECOND } from "../../base/time.ts";
import {
  findCondition,
  progressing,
  ready,
  stalled,
  type ConditionState,
  type HasConditions,
} from "../../kube/conditions.ts";
import type { Provision } from "./plan.ts";

export interface ProvisionedPods {
  ready: number;
  /** Why no more pods can start now. */
  blockedBy?: ConditionState;
}

export interface ProvisionedStatus {
  conditions: { Provisioned?: ConditionState };
  fields: { provisionedReady?: number; provisionedTarget?: number; provisionedSpecTarget?: number };
  /** Set while pods are missing. Other functions can use up the budget, and that sends no event for this one. */
  requeueAfterMs?: number;
}

/** An object that has never had `provisionedConcurrency` gets no status. */
export function provisionedStatus(
  object: HasConditions,
  provision: Provision | undefined,
  pods: ProvisionedPods,
): ProvisionedStatus {
  if (!provision && !findCondition(object, "Provisioned")) return { conditions: {}, fields: {} };
  const Provisioned = provision
    ? conditionOf(provision, pods)
    : stalled("ProvisionedDisabled", "The spec asks for no provisioned pods.");
  const { asked = 0, allowed = 0 } = provision ?? {};
  return {
    conditions: { Provisioned },
    fields: { provisionedReady: pods.ready, provisionedTarget: allowed, provisionedSpecTarget: asked },
    requeueAfterMs: pods.ready < allowed ? 5 * SECOND : undefined,
  };
}

function conditionOf(
  { asked, allowed, limitMessage, problem }: Provision,
  pods: ProvisionedPods,
): ConditionState {
  if (problem) return problem;
  if (asked === 0) return stalled("ProvisionedDisabled", "A window with a target of 0 is open.");
  if (allowed === 0 && !limitMessage)
    return progressing("ProvisionedWarming", "Waiting for the alias to resolve to a version.");

  const count = `${pods.ready} of ${asked} provisioned pod(s) are ready.`;
  if (pods.ready < allowed) {
    const message = [
      count,
      pods.blockedBy?.message ?? "Waiting for warm pods to load the code.",
      limitMessage,
    ];
    const state = pods.blockedBy?.status === "False" ? pods.blockedBy : progressing("ProvisionedWarming", "");
    return { ...state, message: message.join(" ").trim() };
  }
  if (!limitMessage) return ready("ProvisionedSatisfied", count);
  return (allowed > 0 ? ready : stalled)("ProvisionedClamped", `${count} ${limitMessage}`);
}
