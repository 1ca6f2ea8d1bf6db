/** Conditions that several controllers report, so that they read the same on every kind. */

import { currentCondition, ready, stalled, type ConditionState } from "../kube/conditions.ts";
import type { Ref } from "../kube/objects.ts";
import type { Environment } from "./kinds.ts";

export function notServed(namespace: string): ConditionState {
  return stalled(
    "NotServed",
    `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}".`,
  );
}

export function suspended(namespace: string): ConditionState {
  return stalled(
    "TenantSuspended",
    `Tenant ${namespace} is suspended. An administrator can run "clad tenant resume -n ${namespace}".`,
  );
}

export const INVALID_NAME = stalled(
  "InvalidName",
  "Create it again with a name of at most 63 lower-case letters, digits and dashes.",
);

export function functionNotFound({ namespace, name }: Ref): ConditionState {
  const fix = `clad fn create -n ${namespace} --name ${name}`;
  return stalled(
    "FunctionNotFound",
    `Function "${name}" does not exist in ${namespace}. Create it with "${fix} ...".`,
  );
}

/**
 * The reason of a Function's `Loaded` condition while a requested load waits for room in the tenant's budget.
 */
export const LOAD_OVER_BUDGET = "BudgetExceeded";

export const ASLEEP = ready(
  "Asleep",
  "The pool has no pods, because it has not been used for a while. The next call starts one.",
);

export function isAsleep(env: Environment): boolean {
  return currentCondition(env, "Ready")?.reason === ASLEEP.reason;
}
