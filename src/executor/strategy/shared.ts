/**
 * The strategy of `poolmgr` functions whose Environment has `allowedFunctionsPerContainer: infinite`, and a runtime
 * without workers. All of the Environment's functions are loaded into one process.
 */

import {
  isRoutable,
  isShared,
  loadedAnnotation,
  revisionIn,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import { Environments, type Environment } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { controlledBy } from "../../kube/objects.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { environmentRevision } from "../pool/desired.ts";
import { observePool, poolStrategy, warmCapacity } from "./pool.ts";
import type { ExecutorStrategy } from "./strategy.ts";

export const sharedStrategy: ExecutorStrategy<ResolvedRuntimeFunction> = {
  ...poolStrategy,
  limitsRequestsPerPod: false,
  usesTrialPods: false,

  specialization: ({ fn, env, revision }) => ({
    loadsBeforeClaim: false,
    // The name includes the revision, because the previous revision is still being served from its own files.
    fileName: `${fn.metadata.uid}-${revision}`,
    ownerReferences: controlledBy(Environments, env),
    labels: { [Label.shared]: "true" },
    revisionAnnotation: loadedAnnotation(fn, revision),
  }),

  observe(resolved, serving, caches) {
    const { isOutdated, environmentPods } = observePool(resolved, caches);
    const outdated = serving.filter(isOutdated);
    const sharedPods = environmentPods.filter((pod) => isSharedPodOf(pod, resolved.env));
    if (sharedPods.length === 0) return { outdated, ...warmCapacity(resolved, environmentPods, caches) };
    const isLoaded = sharedPods.some((pod) => revisionIn(pod, resolved.fn) === resolved.revision);
    const warm = isLoaded ? [] : sharedPods.filter(isRoutable).slice(0, 1);
    return { outdated, warm };
  },

  scaleUp: (observed, requestedPods) =>
    Math.max(poolStrategy.scaleUp(observed, requestedPods), observed.isLoadRequested ? 1 : 0),

  scaleDown(input) {
    // A shared pod takes any number of requests, so it replaces all outdated pods at once. It is never idle.
    const { serving, outdated } = input.observe();
    if (outdated.length > 0 && serving.some((pod) => isShared(pod) && !outdated.includes(pod)))
      return outdated;
    return poolStrategy.scaleDown({ ...input, pods: input.pods.filter((pod) => !isShared(pod)) });
  },
};

/**
 * Returns whether this is the pod that the Environment's functions share, or has been claimed to become that
 * pod.
 */
function isSharedPodOf(pod: FunctionPod, env: Environment): boolean {
  return (
    isShared(pod) &&
    (isRoutable(pod) || stateOf(pod) === "claimed") &&
    pod.metadata.annotations?.[Annotation.environmentRevision] === environmentRevision(env)
  );
}
