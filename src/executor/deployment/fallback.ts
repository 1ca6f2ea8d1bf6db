/** How a function's Deployment serves the code that last loaded, and goes on trying the new code. */
import { revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { findCondition } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Situation } from "../function/observe.ts";
import { loadFailureOf } from "./status.ts";

/** Between tries in a new pod. Past the longest, the kubelet restarts the runtime itself, for its startup probe. */
const PAUSE_MS = { least: 10 * SECOND, most: 10 * MINUTE };

/**
 * Pods read their Package as it is when they start, so those of the code that last loaded are made from its copy. Once
 * they all are, the template names the new code again: the rollout then waits, with one pod that goes on trying it.
 */
export function toDeploy(situation: Situation): Situation {
  const { plan, serving, fallback, isToLoad, isSlow } = situation;
  if (!fallback || (plan && isToLoad && !isSlow)) return situation;
  const isCovered =
    serving.length > 0 &&
    fallback.outdated.length === 0 &&
    serving.every(({ metadata }) => metadata.annotations?.[Annotation.fallback]);
  return plan && isCovered ? situation : fallback;
}

/**
 * The kubelet restarts only the fetcher after a failed load, and a runtime such as Node.js remembers the failure. So the
 * pod is replaced once it is as old as the failure was at its start, which doubles the pause.
 */
export function failedPodToReplace(
  fn: Stored<Fn>,
  { plan }: Situation,
  pods: FunctionPod[],
): { pod: FunctionPod; inMs: number } | undefined {
  const loaded = findCondition(fn, "Loaded");
  const pod = pods.find(
    (each) => stateOf(each) === "starting" && revisionIn(each, fn) === plan?.revision && loadFailureOf(each),
  );
  if (!pod || loaded?.status !== "False") return undefined;
  const startedAt = Date.parse(pod.metadata.creationTimestamp ?? "");
  const pauseMs = Math.max(startedAt - Date.parse(loaded.lastTransitionTime), PAUSE_MS.least);
  return pauseMs < PAUSE_MS.most ? { pod, inMs: startedAt + pauseMs - Date.now() } : undefined;
}
