/** The strategy of `poolmgr` functions, each of which takes pods for itself from its Environment's pool. */

import { limitsOf } from "../../api/defaults.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import {
  isReady,
  isShared,
  isUnadopted,
  isUsed,
  revisionIn,
  type FunctionPod,
} from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { hasMountPaths } from "../../api/mount-paths.ts";
import { Annotation, Label } from "../../api/names.ts";
import { currentCondition, progressing, stalled } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import {
  fissionPodRevision,
  fissionWarmPods,
  isStatusFrozen,
  needsReplacement,
} from "../fission/adoption.ts";
import { controlledByFunction, functionLabels, versionNameOf } from "../function/identity.ts";
import type { Capacity, ResolvedRuntimeFunction } from "../function/types.ts";
import { hasCurrentReferences } from "../pod/changed-references.ts";
import { poolRef } from "../pool/desired.ts";
import { poolCondition, warmPods } from "../pool/status.ts";
import type { ExecutorStrategy } from "./strategy.ts";

export const poolStrategy: ExecutorStrategy<ResolvedRuntimeFunction> = {
  limitsRequestsPerPod: true,
  usesTrialPods: true,
  isAutoscaled: false,

  specialization: ({ fn, revision }) => ({
    loadsBeforeClaim: true,
    // The version is not the owner, so that the reaper lets the requests of a deleted version end.
    ownerReferences: controlledByFunction(fn),
    labels: {
      ...functionLabels(fn),
      [Label.functionGeneration]: String(fn.metadata.generation),
    },
    revisionAnnotation: { [Annotation.functionRevision]: revision },
  }),

  observe(resolved, serving, caches) {
    const { isOutdated, environmentPods } = observePool(resolved, caches);
    const outdated = serving.filter((pod) => isOutdated(pod) || isShared(pod));
    return { outdated, ...warmCapacity(resolved, environmentPods, caches) };
  },

  scaleUp({ resolved, serving, outdated, previousExecutorPods }, requestedPods) {
    // Each new pod starts before an old one is retired. The first shows that the code loads, and the others then start
    // together, as far as `concurrency` allows.
    const isReplacing = outdated.length > 0 || (previousExecutorPods.length > 0 && serving.length === 0);
    const room =
      resolved && serving.length > outdated.length ? limitsOf(resolved.fn).maxPods - serving.length : 0;
    const replacements = Math.max(Number(isReplacing), Math.min(outdated.length, room));
    return Math.max(requestedPods - serving.length - previousExecutorPods.length, replacements);
  },

  scaleDown({ fn, pods, idleTracker, observe }) {
    const { idleTimeoutMs, retainPods: asked, maxPods } = limitsOf(fn);
    const retainPods = asked > 0 && versionNameOf(fn) && observe().isUnaliasedVersion ? 0 : asked;
    const isIdle = (pod: FunctionPod) => idleTracker.idleInMs([pod], idleTimeoutMs) <= 0;
    // The `retainPods` most recently used pods stay. `concurrency` may be exceeded by one pod, which an
    // update needs.
    return pods
      .filter((pod) => !isUsed(pod))
      .map((pod) => ({ pod, idleMs: idleTracker.idleMs(pod) }))
      .sort((a, b) => a.idleMs - b.idleMs)
      .filter(({ pod }, rank) => (rank >= retainPods && isIdle(pod)) || rank > maxPods)
      .map(({ pod }) => pod);
  },

  deploymentsOf: ({ env }, caches) => caches.poolsOf(refOf(env)),
};

/**
 * Returns the test for an outdated pod of the function, and the Environment's pods that may still be used.
 */
export function observePool(resolved: ResolvedRuntimeFunction, caches: ExecutorCaches) {
  const { fn, env, revision } = resolved;
  const isUsable = mayStayTest(env, resolved.referencesChangedAt, caches);
  const mayStay = (pod: FunctionPod) => isUsable(pod) && !(isFissionPod(pod) && hasMountPaths(fn));
  const revisionOf = (pod: FunctionPod) =>
    isUnadopted(pod) ? fissionPodRevision(pod, resolved) : revisionIn(pod, fn);
  return {
    isOutdated: (pod: FunctionPod) => revisionOf(pod) !== revision || !mayStay(pod),
    environmentPods: caches.podsOfEnvironment(refOf(env)).filter(mayStay),
  };
}

/** Returns the test for a pod that need not be replaced, whichever function it runs. */
export function mayStayTest(
  env: Stored<Environment>,
  referencesChangedAt: string | undefined,
  caches: ExecutorCaches,
) {
  // When a tenant changes its workload namespace, the old pool stays until the new pool has a ready pod.
  // Until then, the pods in the old namespace are not outdated.
  const namespaces = [caches.workloadNamespaceOf(env), ...caches.poolsOf(refOf(env)).map(namespaceOf)];
  return (pod: FunctionPod) =>
    namespaces.includes(namespaceOf(pod)) &&
    hasCurrentReferences(pod, referencesChangedAt) &&
    !needsReplacement(pod, isFissionPod(pod), caches);
}

/**
 * Returns the ready warm pods among `pods`. If there are none and the pool is not ready, it also returns why.
 */
export function warmCapacity(
  { env }: ResolvedRuntimeFunction,
  pods: FunctionPod[],
  caches: ExecutorCaches,
): Omit<Capacity, "outdated"> {
  // Cladding's pods are used first, so that Fission's pool is not refilled with new pods.
  const warm = [...warmPods(env, pods), ...fissionWarmPods(env, pods, caches)].filter(isReady);
  if (warm.length > 0) return { warm };

  const { name } = env.metadata;
  const pool = caches.deployments.get(poolRef({ namespace: caches.workloadNamespaceOf(env), name }));
  const ready = isStatusFrozen(env, caches) ? poolCondition(env, pool, pods) : currentCondition(env, "Ready");
  if (ready?.status === "True") return { warm };

  const message = `Environment "${name}" is not ready. ${ready?.message ?? ""}`.trim();
  const condition =
    ready?.status === "False" && caches.poolsOf(refOf(env)).length <= 1 ? stalled : progressing;
  return { warm, blockingCondition: condition("EnvironmentNotReady", message) };
}
