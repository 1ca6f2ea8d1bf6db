/**
 * Decides how a function's Deployment serves the code that last loaded while it keeps trying the new code.
 */

import { revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { findCondition } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import type { FunctionState } from "../function/types.ts";
import { loadFailureOf } from "./status.ts";

/**
 * The delay between attempts in a new pod. After the maximum, the startup probe fails and the kubelet
 * restarts the runtime.
 */
const RETRY_DELAY_MS = { min: 10 * SECOND, max: 10 * MINUTE };

/**
 * Returns the state whose code the pod template should name. A pod reads its Package when it starts, so pods
 * for the code that last loaded must be created from the copy. Once all serving pods are, the template names
 * the new code again. The rollout then stalls, with one pod that keeps trying the new code.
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
 * Returns a pod that has failed to load, and when to replace it. After a failed load, the kubelet restarts
 * only the fetcher, and a runtime such as Node.js caches the failure. A pod lives for as long as the code had
 * been failing when the pod was created, so the delay doubles each time.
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
