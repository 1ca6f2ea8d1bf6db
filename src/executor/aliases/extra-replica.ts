/**
 * Lets an alias move between versions that have Deployments while the tenant's `functionPods` budget is used up. The
 * new version's first replica may exceed the budget, and the version that the alias leaves then gives one up. This
 * follows from the caches alone, so a new leader continues the move and shrinks no Deployment that serves.
 */

import { versionNamesIn } from "../../api/alias-targets.ts";
import { functionOf, isRoutable } from "../../api/function-pods.ts";
import { parseQualifiedName, qualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import { findCondition } from "../../kube/conditions.ts";
import { replicasOf, type ExecutorCaches } from "../cache/informers.ts";
import type { DeploymentShare } from "../deployment/replicas.ts";

type Caches = Pick<ExecutorCaches, "aliasesOf" | "deploymentsOf" | "deploymentsIn" | "podsOfFunction">;

/** Returns what the target's Deployment may do about the one replica above the budget. */
export function extraReplicaOf(target: FunctionTarget, caches: Caches): DeploymentShare["extraReplica"] {
  if (replacesVersion(target, caches)) return "start";
  if (!isWithoutAliasTraffic(target, caches))
    return hasExtraReplica(target.namespace, caches) ? "keep" : undefined;
  const { version } = parseQualifiedName(target.name);
  const isNeeded = caches
    .aliasesOf(target)
    .some(
      (alias) =>
        [alias.spec.version, alias.spec.secondaryVersion].includes(version) ||
        findCondition(alias, "Ready")?.status === "Unknown",
    );
  return isNeeded ? "keep" : "release";
}

/** Returns whether the tenant has a replica that ends with a move, so that no other pod has to make room. */
export function hasExtraReplica(namespace: string, caches: Caches): boolean {
  return caches.deploymentsIn(namespace).some((deployment) => {
    const name = functionOf(deployment)?.name;
    return name !== undefined && isWithoutAliasTraffic({ namespace, name }, caches);
  });
}

/**
 * Returns whether the target is a version that has replicas and gets no alias's requests: an alias is about to move
 * to it or has left it, or it has not started.
 */
function isWithoutAliasTraffic(target: FunctionTarget, caches: Caches): boolean {
  const { version } = parseQualifiedName(target.name);
  if (!version || replicasOf(caches.deploymentsOf(target)) === 0) return false;
  const aliases = caches.aliasesOf(target);
  if (aliases.length === 0) return !caches.podsOfFunction(target).some(isRoutable);
  return !aliases.some(({ status }) =>
    [status?.resolvedVersion, status?.resolvedSecondaryVersion].includes(version),
  );
}

/** Returns whether an alias is moving to this version, from one whose pods nothing else needs. */
function replacesVersion(target: FunctionTarget, caches: Caches): boolean {
  const { fn, version } = parseQualifiedName(target.name);
  if (!version) return false;
  return caches.aliasesOf(target).some((alias) => {
    const from = alias.status?.resolvedVersion;
    if (alias.spec.version !== version || alias.spec.secondaryVersion || !from || from === version)
      return false;
    const left = { ...target, name: qualifiedName(fn, from) };
    return (
      caches.podsOfFunction(left).some(isRoutable) &&
      caches.aliasesOf(left).every((each) => each === alias || !versionNamesIn(each).includes(from))
    );
  });
}
