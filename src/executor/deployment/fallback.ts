/** How a function's Deployment serves the code that last loaded, and goes on trying the new code. */
import { revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { findCondition } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import type { FunctionState } from "../function/types.ts";
import { loadFailureOf } from "./status.ts";

/** Between tries in a new pod. Past the longest, the kubelet restarts the runtime itself, for its startup probe. */
const RETRY_DELAY_MS = { min: 10 * SECOND, max: 10 * MINUTE };

/**
 * Pods read their Package as it is when they start, so those of the code that last loaded are made from its copy. Once
 * they all are, the template names the new code again: the rollout then waits, with one pod that goes on trying it.
 */
export function stateToDeploy(observed: FunctionState): FunctionState {
  const { resolved, serving, fallback, isLoadRequested, isSlow } = observed;
  if (!fallback || (resolved && isLoadRequested && !isSlow)) return observed;
  const isFallbackRolledOut =
    serving.length > 0 &&
    fallback.outdated.length === 0 &&
    serving.every(({ metadata }) => metadata.annotations?.[Annotation.fallback]);
  return resolved && isFallbackRolledOut ? observed : fallback;
}

/**
 * The kubelet restarts only the fetcher after a failed load, and a runtime such as Node.js remembers the failure. So the
 * pod is replaced once it is as old as the failure was at its start, which doubles the pause.
 */
export function failedPodToReplace(
  fn: Stored<Fn>,
  { resolved }: FunctionState,
  pods: FunctionPod[],
): { pod: FunctionPod; replaceAt: number } | undefined {
  const loaded = findCondition(fn, "Loaded");
  const pod = pods.find(
    (each) =>
      stateOf(each) === "starting" && revisionIn(each, fn) === resolved?.revision && loadFailureOf(each),
  );
  if (!pod || loaded?.status !== "False") return undefined;
  const startedAt = Date.parse(pod.metadata.creationTimestamp ?? "");
  const delayMs = Math.max(startedAt - Date.parse(loaded.lastTransitionTime), RETRY_DELAY_MS.min);
  return delayMs < RETRY_DELAY_MS.max ? { pod, replaceAt: startedAt + delayMs } : undefined;
}
