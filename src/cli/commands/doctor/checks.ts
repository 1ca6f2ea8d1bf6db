/** Defines the checks of `clad doctor`, and runs a list of them in order. */

import { UserError } from "../../../base/errors.ts";
import { hasStatus } from "../../../kube/client.ts";
import { currentCondition, type HasConditions, type ConditionState } from "../../../kube/conditions.ts";
import type { Kind, Stored } from "../../../kube/objects.ts";

export interface Finding {
  /** `waiting` resolves without any action. The checks continue after `unchecked` and `notice`. */
  state: "ok" | "notice" | "unchecked" | "waiting" | "broken";
  message: string;
}

export interface Step extends Finding {
  /** The name of the check. */
  link: string;
}

/** Checks by name, in the order in which they run. */
export type Chain = Record<string, () => Finding | Promise<Finding>>;

const finding =
  (state: Finding["state"]) =>
  (message: string): Finding => ({ state, message });

export const ok = finding("ok");
export const notice = finding("notice");
export const unchecked = finding("unchecked");
export const waiting = finding("waiting");
export const broken = finding("broken");

export function stops({ state }: Finding): boolean {
  return state === "broken" || state === "waiting";
}

/** Runs checks until one is broken or waiting. The later checks would only report the same problem. */
export async function walk(chain: Chain): Promise<Step[]> {
  const steps: Step[] = [];
  for (const [link, check] of Object.entries(chain)) {
    const found = await Promise.resolve().then(check).catch(outOfReach);
    steps.push({ link, ...found });
    if (stops(found)) break;
  }
  return steps;
}

/** Turns a permission error into an `unchecked` result, so that a tenant's members get the other results. */
function outOfReach(error: unknown): Finding {
  if (hasStatus(error, 403))
    return unchecked("You do not have permission to run this check. Ask an administrator.");
  if (error instanceof UserError) return unchecked(error.message);
  throw error;
}

export function findingOf({ status, message }: ConditionState): Finding {
  return { True: ok, False: broken, Unknown: waiting }[status](message);
}

/** Returns a result from the object's `Ready` condition for its current spec. */
export function readinessOf<T extends HasConditions>({ kind }: Kind<T>, object: Stored<T>): Finding {
  const condition = currentCondition(object, "Ready");
  const name = `${kind} "${object.metadata.name}"`;
  if (!condition) return waiting(`${name} has no status yet. Try again in a moment.`);
  return findingOf({ ...condition, message: `${name}: ${condition.message}` });
}
