/** Reads the state of an Environment's pool from its Deployment and its pods. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { quotaNamedIn, replicaFailureOf, podFailureOf } from "../../api/pods/status.ts";
import { currentCondition, progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";

import { environmentRevision } from "./desired.ts";

export const POOL_READY = ready("PoolReady", "The Environment has pods for its functions.");

/** Returns the pods that wait in an Environment's pool and were created from its current spec. */
export function warmPods(env: Environment, pods: FunctionPod[]): FunctionPod[] {
  const revision = environmentRevision(env);
  return pods.filter(
    (pod) =>
      stateOf(pod) === "warm" && pod.metadata.annotations?.[Annotation.environmentRevision] === revision,
  );
}

/**
 * Returns whether the pool is neither rolling out nor shrinking, so that Kubernetes has no reason to delete
 * its pods.
 */
export function isStable({ metadata, spec, status = {} }: Deployment): boolean {
  const { observedGeneration, replicas = 0, updatedReplicas = 0 } = status;
  const isCurrent = observedGeneration === metadata?.generation && !metadata?.deletionTimestamp;
  return isCurrent && updatedReplicas === replicas && replicas <= (spec?.replicas ?? 0);
}

/**
 * Returns the Environment's `Ready` condition. `pool` is absent if the Deployment is missing or has just been
 * written.
 */
export function poolCondition(
  env: Environment,
  pool: Deployment | undefined,
  pods: FunctionPod[],
): ConditionState {
  const warm = warmPods(env, pods);
  if (warm.some(isReady)) return POOL_READY;

  // A Deployment keeps reporting the failure of an earlier template until the new template has rolled out.
  const isCurrent = pool?.status?.observedGeneration === pool?.metadata?.generation;
  const rejection =
    warm.length === 0 && (isCurrent || quotaNamedIn(replicaFailureOf(pool))) && replicaFailureOf(pool);
  if (rejection) return stalled("PodsRefused", `Kubernetes refuses the pool's pods: ${rejection}`);
  const problem = warm.map(podFailureOf).find(Boolean);
  if (problem) return problem;

  // A burst of cold starts empties a healthy pool for a moment. The Environment stays ready, which saves two
  // writes.
  if (currentCondition(env, "Ready")?.status === "True") return POOL_READY;
  return progressing("PoolStarting", "Waiting for the pool's pods to become ready.");
}
