/** The rules for `mountPath`, which chooses the folder for the files of a function's Secret or ConfigMap. */

import { posix } from "node:path";
import { executorTypeOf, sharesPods } from "./defaults.ts";
import type { Environment, Fn } from "./kinds.ts";
import { INVALID_MOUNT_PATH } from "./variable-patterns.ts";
import type { Problem } from "./variables.ts";

interface FileReference {
  name: string;
  mountPath?: string;
}

export function isMountPath(path: string): boolean {
  return !new RegExp(INVALID_MOUNT_PATH).test(path);
}

export function hasMountPaths({ spec }: Fn): boolean {
  return [...(spec.secrets ?? []), ...(spec.configmaps ?? [])].some(({ mountPath }) => mountPath);
}

/** Returns the folder of an object's files, relative to /secrets or /configs. */
export function folderOf({ name, mountPath }: FileReference, namespace: string): string {
  return posix.join(mountPath || `${namespace}/${name}`, ".").replace(/\/$/, "");
}

/** Returns what is wrong with the Function's mount paths. Without `env`, it checks only the Function's own spec. */
export function mountPathProblem(fn: Fn, env?: Environment): Problem | undefined {
  if (!hasMountPaths(fn)) return undefined;
  const isShared = env && sharesPods(env) && executorTypeOf(fn) === "poolmgr" && !fn.spec.onceOnly;
  const message = isShared
    ? `The poolmgr functions of Environment "${env.metadata?.name ?? ""}" share one pod, so they cannot choose a mountPath. Remove it, or give the function --executortype newdeploy.`
    : (faultIn(fn, "Secret", fn.spec.secrets ?? []) ?? faultIn(fn, "ConfigMap", fn.spec.configmaps ?? []));
  return message ? { reason: "InvalidMountPath", message } : undefined;
}

function faultIn(fn: Fn, kind: string, references: FileReference[]): string | undefined {
  const invalid = references.find(({ mountPath }) => mountPath && !isMountPath(mountPath));
  if (invalid)
    return `The mountPath of ${kind} "${invalid.name}" must be a relative path, such as db or tls/client, without ".." or a backslash.`;

  // Only the references with a mountPath are files in a container function, and its volumes are read-only.
  const isContainer = executorTypeOf(fn) === "container";
  const folders = references
    .filter(({ mountPath }) => mountPath || !isContainer)
    .map((each) => ({ name: each.name, path: folderOf(each, fn.metadata?.namespace ?? "") }));
  for (const outer of folders) {
    const other = folders.find(
      (each) =>
        each !== outer &&
        (each.path === outer.path || (isContainer && each.path.startsWith(`${outer.path}/`))),
    );
    if (other)
      return `The ${kind}s "${outer.name}" and "${other.name}" would both be in the folder ${outer.path}. Give each its own mountPath.`;
  }
  return undefined;
}
