/** Defines the checks of `clad doctor`, and runs a list of them in order. */

import { UserError } from "../../../base/errors.ts";
import { hasStatus } from "../../../kube/client.ts";
import { currentCondition, type HasConditions, type ConditionState } from "../../../kube/conditions.ts";
import type { Kind, Stored } from "../../../kube/objects.ts";

export interface CheckResult {
  /** `waiting` resolves without any action. The checks continue after `unchecked` and `notice`. */
  state: "ok" | "notice" | "unchecked" | "waiting" | "broken";
  message: string;
}

export interface NamedCheckResult extends CheckResult {
  /** The name of the check. */
  link: string;
}

/** Checks by name, in the order in which they run. */
export type CheckList = Record<string, () => CheckResult | Promise<CheckResult>>;

const resultWith =
  (state: CheckResult["state"]) =>
  (message: string): CheckResult => ({ state, message });

export const ok = resultWith("ok");
export const notice = resultWith("notice");
export const unchecked = resultWith("unchecked");
export const waiting = resultWith("waiting");
export const broken = resultWith("broken");

export function isBlocking({ state }: CheckResult): boolean {
  return state === "broken" || state === "waiting";
}

/** Runs checks until one is broken or waiting. The later checks would only report the same problem. */
export async function runChecks(checks: CheckList): Promise<NamedCheckResult[]> {
  const results: NamedCheckResult[] = [];
  for (const [link, check] of Object.entries(checks)) {
    const result = await Promise.resolve().then(check).catch(uncheckedIfForbidden);
    results.push({ link, ...result });
    if (isBlocking(result)) break;
  }
  return results;
}

/** Turns a permission error into an `unchecked` result, so that a tenant's members get the other results. */
function uncheckedIfForbidden(error: unknown): CheckResult {
  if (hasStatus(error, 403))
    return unchecked("You do not have permission to run this check. Ask an administrator.");
  if (error instanceof UserError) return unchecked(error.message);
  throw error;
}

export function resultOf({ status, message }: ConditionState): CheckResult {
  return { True: ok, False: broken, Unknown: waiting }[status](message);
}

/** Returns a result from the object's `Ready` condition for its current spec. */
export function readinessOf<T extends HasConditions>({ kind }: Kind<T>, object: Stored<T>): CheckResult {
  const condition = currentCondition(object, "Ready");
  const name = `${kind} "${object.metadata.name}"`;
  if (!condition) return waiting(`${name} has no status yet. Try again in a moment.`);
  return resultOf({ ...condition, message: `${name}: ${condition.message}` });
}
