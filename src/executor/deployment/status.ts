import type { Deployment } from "kubernetes-types/apps/v1.js";
import { revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Annotation, FETCHER_CONTAINER } from "../../api/names.ts";
import { replicaFailureOf, podFailureOf } from "../../api/pods/status.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { ResolvedFunction } from "../function/types.ts";
import { revisionOf } from "./desired.ts";

export const STARTING = progressing("Starting", "Waiting for the function's pods to become ready.");

/** What keeps a function's Deployment from giving it pods of its present revision. One at zero has no obstacle. */
export function deploymentCondition(
  { fn, revision, isFallback }: ResolvedFunction,
  deployment: Deployment | undefined,
  pods: FunctionPod[],
): ConditionState | undefined {
  if (revisionOf(deployment) !== revision) return STARTING;
  if (deployment?.spec?.replicas === 0) return undefined;

  // A pod from before the update has the fallback's revision too, but reads the Package as it is now.
  const isOfRevision = (pod: FunctionPod) =>
    revisionIn(pod, fn) === revision && (!isFallback || pod.metadata.annotations?.[Annotation.fallback]);
  const starting = pods.filter((pod) => stateOf(pod) === "starting" && isOfRevision(pod));
  const rejection = starting.length === 0 && replicaFailureOf(deployment);
  if (rejection) return stalled("PodsRefused", `Kubernetes refuses the function's pods: ${rejection}`);
  return starting.map((pod) => loadFailureOf(pod) ?? podFailureOf(pod)).find(Boolean) ?? STARTING;
}

/** Whether a pod of the plan runs and is not ready. One that waits for a node or an image says nothing of the code. */
export function isLoading({ fn, revision }: ResolvedFunction, pods: FunctionPod[]): boolean {
  return pods.some(
    (pod) =>
      stateOf(pod) === "starting" &&
      revisionIn(pod, fn) === revision &&
      pod.status?.containerStatuses?.every(({ state }) => state?.running),
  );
}

/** A fetcher that cannot load its function exits, with the reason as its termination message. */
export function loadFailureOf({ status }: FunctionPod): ConditionState | undefined {
  const { state, lastState } =
    status?.containerStatuses?.find(({ name }) => name === FETCHER_CONTAINER) ?? {};
  const terminationMessage = (state?.terminated ?? lastState?.terminated)?.message ?? "";
  const [, reason, message] = /^([A-Za-z]{1,64}): (.+)$/s.exec(terminationMessage) ?? [];
  return reason && message ? stalled(reason, message) : undefined;
}
