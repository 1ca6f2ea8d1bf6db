/** Builds the labels and annotations that record a pod's claim and what has been loaded into it. */

import { limitsOf, maxRequestMs } from "../../api/defaults.ts";
import { podAndContainerId, type FunctionPod } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { SAFE_TO_EVICT } from "../../api/pods/eviction.ts";
import { SECOND } from "../../base/time.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { runtimeContainerName } from "../pod/runtime-pod-spec.ts";
import { secretVersionsAnnotation } from "../pod/secret-versions.ts";
import { specializationOf } from "../strategy/select.ts";
import type { Specialization } from "../strategy/strategy.ts";

/**
 * Returns the metadata that makes routers use the pod. `pod` must be from before the load: if its runtime has
 * restarted since, the recorded container ID does not match, and the pod is not used.
 */
export function servingMetadata(pod: FunctionPod, resolved: ResolvedRuntimeFunction) {
  const { fn, env, heldSecrets } = resolved;
  const annotations: Record<string, string> = {
    ...specializationOf(resolved).revisionAnnotation,
    ...heldSecrets,
    ...secretVersionsAnnotation(pod, resolved.secretVersions),
    ...specializedFor(pod, env),
    [Annotation.requestTimeout]: String(limitsOf(fn).requestTimeoutMs / SECOND),
    ...(fn.spec.streaming && {
      [Annotation.streamDuration]: String(maxRequestMs(limitsOf(fn)) / SECOND),
    }),
  };
  return { labels: { [Label.served]: "true" }, annotations };
}

/** Returns the metadata that takes the pod out of its pool. */
export function claimMetadata(
  pod: FunctionPod,
  resolved: ResolvedRuntimeFunction,
  { ownerReferences, labels }: Pick<Specialization, "ownerReferences" | "labels"> = specializationOf(
    resolved,
  ),
) {
  return {
    // The garbage collector treats an owner in another namespace as missing, and would delete the pod.
    ownerReferences: namespaceOf(pod) === namespaceOf(resolved.fn) ? ownerReferences : null,
    labels: { [Label.managed]: "false", ...labels },
    // An eviction would cut off a request that outlasts the grace period. The reaper deletes the pod when it
    // is idle.
    annotations: {
      [SAFE_TO_EVICT]: resolved.env.metadata.annotations?.[SAFE_TO_EVICT] ?? "false",
      [Annotation.claimedAt]: new Date().toISOString(),
    },
  };
}

export function specializedFor(pod: FunctionPod, env: Environment): Record<string, string> {
  const runtime = pod.status?.containerStatuses?.find(({ name }) => name === runtimeContainerName(env));
  if (!runtime) throw new Error(`pod ${pod.metadata.name} has no container ${runtimeContainerName(env)}`);
  return { [Annotation.specializedFor]: podAndContainerId(pod, runtime) };
}
