/** Tells which function and version a pod runs. */

import { functionsIn, revisionIn, type FunctionPod } from "../function-pods.ts";
import { parseQualifiedName } from "../function-target.ts";
import type { Fn } from "../kinds.ts";
import type { Stored } from "../../kube/objects.ts";

/**
 * Returns whether a pod runs a function or one of its versions. A label selector would miss pods that several
 * functions share. With `versions`, only the pods that an alias or a pin of those versions uses count.
 */
export function runsFunction(pod: FunctionPod, name: string, versions?: string[]): boolean {
  return functionsIn(pod).some((target) => {
    const { fn, version = "" } = parseQualifiedName(target.name);
    return fn === name && (versions?.includes(version) ?? true);
  });
}

/**
 * Returns the versions of `fn` that a pod runs. A pod of the live function has started before its version was
 * published, so its version is known only while the pod is up to date.
 */
export function versionsIn(pod: FunctionPod, fn: Stored<Fn>): string[] {
  const { revision, version: live } = fn.status ?? {};
  const versions = functionsIn(pod).flatMap((target) => {
    const { fn: name, version } = parseQualifiedName(target.name);
    if (name !== fn.metadata.name) return [];
    return version ?? (live && revision && revisionIn(pod, fn) === revision ? live : []);
  });
  return [...new Set(versions)];
}
