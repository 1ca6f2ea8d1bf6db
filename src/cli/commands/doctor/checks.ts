/** A chain of things that must all work, and the walk along it. */
import { UserError } from "../../../base/errors.ts";
import { hasStatus } from "../../../kube/client.ts";
import { currentCondition, type HasConditions, type ConditionState } from "../../../kube/conditions.ts";
import type { Kind, Stored } from "../../../kube/objects.ts";

export interface Finding {
  /** `waiting` passes by itself. `unchecked` and `notice` do not end the walk. */
  state: "ok" | "notice" | "unchecked" | "waiting" | "broken";
  message: string;
}

export interface Step extends Finding {
  link: string;
}

/** In the order of the walk, by name. */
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

/** It ends at the first link that does not work, since those behind it would only repeat the complaint. */
export async function walk(chain: Chain): Promise<Step[]> {
  const steps: Step[] = [];
  for (const [link, check] of Object.entries(chain)) {
    const found = await Promise.resolve().then(check).catch(outOfReach);
    steps.push({ link, ...found });
    if (stops(found)) break;
  }
  return steps;
}

/** A tenant's members may not see everything, and still learn what they can. */
function outOfReach(error: unknown): Finding {
  if (hasStatus(error, 403)) return unchecked("You may not read what this takes. An administrator can.");
  if (error instanceof UserError) return unchecked(error.message);
  throw error;
}

export function findingOf({ status, message }: ConditionState): Finding {
  return { True: ok, False: broken, Unknown: waiting }[status](message);
}

/** What its controller says of the object's present spec. */
export function readinessOf<T extends HasConditions>({ kind }: Kind<T>, object: Stored<T>): Finding {
  const condition = currentCondition(object, "Ready");
  const name = `${kind} "${object.metadata.name}"`;
  if (!condition) return waiting(`${name} has no status yet. Ask again in a moment.`);
  return findingOf({ ...condition, message: `${name}: ${condition.message}` });
}
