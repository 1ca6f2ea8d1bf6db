/** Conditions that several controllers report, so that they read the same on every kind. */

import { stalled, type ConditionState } from "../kube/conditions.ts";
import type { Ref } from "../kube/objects.ts";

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
