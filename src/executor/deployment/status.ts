/** Reads from a function's Deployment and pods why no new pod is ready. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Annotation, FETCHER_CONTAINER } from "../../api/names.ts";
import { replicaFailureOf, podFailureOf } from "../../api/pods/status.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { ResolvedFunction } from "../function/types.ts";
import { revisionOf } from "./desired.ts";

export const STARTING = progressing("Starting", "Waiting for the function's pods to become ready.");

/**
 * Returns what stops the Deployment from providing pods of the current revision. Having zero replicas does
 * not count.
 */
export function deploymentCondition(
  { fn, revision, isFallback }: ResolvedFunction,
  deployment: Deployment | undefined,
  pods: FunctionPod[],
): ConditionState | undefined {
  if (revisionOf(deployment) !== revision) return STARTING;
  if (deployment?.spec?.replicas === 0) return undefined;

  // A pod from before the update has the fallback's revision too, but it reads the updated Package and not
  // the copy.
  const isOfRevision = (pod: FunctionPod) =>
    revisionIn(pod, fn) === revision && (!isFallback || pod.metadata.annotations?.[Annotation.fallback]);
  const starting = pods.filter((pod) => stateOf(pod) === "starting" && isOfRevision(pod));
  const rejection = starting.length === 0 && replicaFailureOf(deployment);
  if (rejection) return stalled("PodsRefused", `Kubernetes refuses the function's pods: ${rejection}`);
  return starting.map((pod) => loadFailureOf(pod) ?? podFailureOf(pod)).find(Boolean) ?? STARTING;
}

/**
 * Returns whether a pod of this revision is running but not ready. A pod that waits for a node or an image
 * does not count, because that says nothing about the code.
 */
export function isLoading({ fn, revision }: ResolvedFunction, pods: FunctionPod[]): boolean {
  return pods.some(
    (pod) =>
      stateOf(pod) === "starting" &&
      revisionIn(pod, fn) === revision &&
      pod.status?.containerStatuses?.every(({ state }) => state?.running),
  );
}

/**
 * Returns why the pod's load failed. A fetcher that cannot load its function exits with the reason as its
 * termination message.
 */
export function loadFailureOf({ status }: FunctionPod): ConditionState | undefined {
  const { state, lastState } =
    status?.containerStatuses?.find(({ name }) => name === FETCHER_CONTAINER) ?? {};
  const terminationMessage = (state?.terminated ?? lastState?.terminated)?.message ?? "";
  const [, reason, message] = /^([A-Za-z]{1,64}): (.+)$/s.exec(terminationMessage) ?? [];
  return reason && message ? stalled(reason, message) : undefined;
}
