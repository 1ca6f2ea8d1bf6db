/** Identifies the code that a request runs: a Function at a version. */

import { keyOf, type Ref } from "../kube/objects.ts";

/** A Function at a version. Without `version`, it is the Function as its spec is now. */
export interface FunctionTarget extends Ref {
  version?: string;
}

/** Returns the key for state that is kept for each version: load balancers, scale state and permits. */
export function targetKey(target: FunctionTarget): string {
  return target.version === undefined ? keyOf(target) : `${keyOf(target)}@${target.version}`;
}
