/** Builds and reads the status of a CanaryConfig. All functions here are pure. */

import { withIgnoredFields } from "../../api/ignored-fields.ts";
import type { CanaryConfig } from "../../api/kinds.ts";
import type { CanaryEntry } from "../../api/ledger-records.ts";
import {
  findCondition,
  progressing,
  ready,
  stalled,
  type ConditionState,
  type StatusUpdate,
} from "../../kube/conditions.ts";

/** How a rollout has ended. */
export type CanaryResult = Pick<CanaryEntry, "status" | "message">;

type Spec = CanaryConfig["spec"];
type Status = StatusUpdate<CanaryConfig>;

const REASON_BY_RESULT = { succeeded: "Succeeded", failed: "Failed", aborted: "Aborted" };

/** Returns the status of a rollout that cannot run until the user fixes something. */
export function blockedStatus(condition: ConditionState | undefined): Status {
  return { conditions: { Progressing: condition, Ready: condition }, fields: { status: "pending" } };
}

/** Returns the status of a running rollout, which Fission's API calls `pending`. Give `stepTime` when an interval starts. */
export function progressStatus(
  spec: Spec,
  reason: "InProgress" | "WaitingForAlias" | "RollingBack",
  message: string,
  stepTime?: Date,
): Status {
  const Ready = withIgnoredFields(progressing(reason, message), ignoredFields(spec));
  return {
    conditions: { Progressing: ready(reason, message), Ready },
    fields: { status: "pending", lastStepTime: stepTime?.toISOString() },
  };
}

export function finishedStatus(spec: Spec, { status, message }: CanaryResult): Status {
  const reason = REASON_BY_RESULT[status];
  const Progressing = stalled(reason, message);
  const state = status === "succeeded" ? ready(reason, message) : Progressing;
  return {
    conditions: { Progressing, Ready: withIgnoredFields(state, ignoredFields(spec)) },
    fields: { status },
  };
}

/**
 * Returns the result that the status shows for the current spec. A change to the spec starts the rollout again. A status
 * that Fission wrote may have no `observedGeneration`, and then counts as current.
 */
export function resultInStatus(canary: CanaryConfig): CanaryResult | undefined {
  const { status: state, observedGeneration } = canary.status ?? {};
  const status = (Object.keys(REASON_BY_RESULT) as CanaryResult["status"][]).find((each) => each === state);
  if (!status || (observedGeneration && observedGeneration !== canary.metadata?.generation)) return undefined;
  return { status, message: findCondition(canary, "Progressing")?.message ?? `The rollout has ${status}.` };
}

/** Returns the fields that have no effect. The status code always decides whether a request has failed. */
function ignoredFields({ failureType }: Spec): string[] {
  return failureType && failureType !== "status-code" ? ["failureType"] : [];
}
