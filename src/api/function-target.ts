/**
 * Names the code that a request runs. A qualified name is `FUNCTION`, `FUNCTION:VERSION` or `FUNCTION:ALIAS`, as
 * in the paths of the router's internal listener. It is the `name` of a `Ref`, so whatever is kept for each
 * function, such as a load balancer, is kept for each version too.
 */

import { hashObject } from "../base/data.ts";
import type { Ref } from "../kube/objects.ts";

/** A `Ref` whose name is a qualified name. */
export type FunctionTarget = Ref;

export function qualifiedName(fn: string, qualifier?: string): string {
  return qualifier ? `${fn}:${qualifier}` : fn;
}

/** Splits a qualified name. At most one of `version` and `alias` is set. */
export function parseQualifiedName(name: string): { fn: string; version?: string; alias?: string } {
  const colon = name.indexOf(":");
  if (colon < 0) return { fn: name };
  const [fn, qualifier] = [name.slice(0, colon), name.slice(colon + 1)];
  return isVersionName(fn, qualifier) ? { fn, version: qualifier } : { fn, alias: qualifier };
}

/** Returns the Function of a target. */
export function functionRefOf({ namespace, name }: FunctionTarget): Ref {
  return { namespace, name: parseQualifiedName(name).fn };
}

/** Returns the qualified name in a trigger's `functionref`. */
export function referencedName(reference?: { name?: string; version?: string; alias?: string }): string {
  return qualifiedName(reference?.name ?? "", reference?.version || reference?.alias);
}

/** A longer name is shortened in its versions' names, because those are label values. */
export const MAX_UNSHORTENED_NAME = 56;

export function versionName(fn: string, sequence: number): string {
  return `${versionPrefix(fn)}${sequence}`;
}

export function isVersionName(fn: string, name: string): boolean {
  const prefix = versionPrefix(fn);
  return name.startsWith(prefix) && /^\d+$/.test(name.slice(prefix.length));
}

function versionPrefix(fn: string): string {
  return `${fn.length <= MAX_UNSHORTENED_NAME ? fn : `${fn.slice(0, 46)}-${hashObject(fn).slice(0, 8)}`}-v`;
}
