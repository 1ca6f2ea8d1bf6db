/** Decides which functions may share a packed pod, and how much memory their workers get. */

import { hasMountPaths } from "../../api/mount-paths.ts";
import { limitsOf } from "../../api/defaults.ts";
import { secretNamesOf } from "../../api/function-references.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import type { WorkerSettings } from "../../api/worker-protocol.ts";
import { hashObject } from "../../base/data.ts";
import { GIB } from "../../base/streams.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import type { DependencyCaches } from "../function/types.ts";

const WITHOUT_SECRETS = "none";
const WITH_ANY_SECRETS = "any";

/**
 * Returns the group of the pods that the function may run in. The functions of a pod can read each other's files, so
 * they must have the same Secrets. A changed Secret gives another group, so its old value goes with the old pod. A
 * `onceOnly` function has no group, because its pod is never used again.
 */
export function groupFor(
  fn: Stored<Fn>,
  env: Environment,
  { secrets }: Pick<DependencyCaches, "secrets">,
): string | undefined {
  if (limitsOf(fn).onceOnly) return undefined;
  const isAlone = fn.spec.ownPod || hasMountPaths(fn);
  if (!isAlone && env.spec.allowedFunctionsPerContainer === "infinite") return WITH_ANY_SECRETS;
  const versions = [...new Set(secretNamesOf(fn))]
    .sort()
    .map((name) => [name, secrets.get({ namespace: namespaceOf(fn), name })?.metadata.resourceVersion]);
  if (!isAlone) return versions.length > 0 ? hashObject(versions) : WITHOUT_SECRETS;
  const files = hasMountPaths(fn) && [fn.spec.secrets, fn.spec.configmaps];
  return hashObject([parseQualifiedName(fn.metadata.name).fn, versions, files]);
}

/** In a pod with no limit, a function that sets none gets this one, so that a leak does not fill the node. */
const DEFAULT_WORKER_MEMORY = GIB;

export function limitOf(
  { spec }: Pick<Environment | Fn, "spec">,
  resource: "cpu" | "memory",
): number | undefined {
  return parseQuantity(spec.resources?.limits?.[resource] ?? "0") || undefined;
}

export function memoryLimitsOf(fn: Fn, env: Environment): Omit<WorkerSettings, "name"> {
  const podMemoryLimit = limitOf(env, "memory");
  return {
    memoryLimit: limitOf(fn, "memory") ?? (podMemoryLimit ? undefined : DEFAULT_WORKER_MEMORY),
    podMemoryLimit,
  };
}
