/** A Function's conditions. */
import type { Fn } from "../../api/kinds.ts";
import { LOAD_OVER_BUDGET } from "../../api/conditions.ts";
import { findCondition, progressing, ready, type ConditionState } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { STARTING } from "../deployment/status.ts";
import { SYNCING, type AnyPlan } from "./resolve.ts";
import type { Situation } from "./observe.ts";

export interface Findings {
  /** Why the last start of its present revision failed, if it did. */
  failure?: ConditionState;
  /** A load has been asked for, and the tenant's budget has no pod for it. */
  isOverBudget?: boolean;
  /** Why the code that has loaded could not be copied. */
  notKept?: string;
}

const STILL_SERVING = "\nMeanwhile the previous version goes on serving.";

const LOADING = progressing("Loading", "Waiting for a pod to load the code.");

export function readyVerdict(fn: Stored<Fn>, situation: Situation, findings: Findings): ConditionState {
  const { plan, serving, leftover, obstacle, fallback, isLoaded, isToLoad } = situation;
  const outdated = [...situation.outdated, ...leftover];
  const available = ready(
    "Available",
    isLoaded ? "The function can be called." : `Its references resolve. ${notLoaded(fn, findings).message}`,
  );
  if (!plan) return stillServing(obstacle ?? SYNCING, fallback !== undefined);
  if (serving.length > 0 && outdated.length === 0) return available;
  if (isToLoad) return obstacle ?? (findings.isOverBudget ? available : LOADING);

  const trouble = findings.failure ?? situation.failure ?? obstacle;
  if (trouble?.status === "False")
    return stillServing(trouble, outdated.length > 0 || fallback !== undefined);
  if (outdated.length > 0) return progressing("Updating", "Pods of the previous version are being replaced.");
  return !trouble || (trouble === STARTING && wasReady(fn, plan)) ? available : trouble;
}

/** Waking from zero is not worth two writes, nor a moment of not being ready. */
function wasReady(fn: Stored<Fn>, { revision }: AnyPlan): boolean {
  return fn.status?.revision === revision && findCondition(fn, "Ready")?.status === "True";
}

/** Of the revision in `status.revision`. */
export function loadedVerdict(
  fn: Stored<Fn>,
  { isLoaded, isToLoad, failure }: Situation,
  findings: Findings,
): ConditionState {
  const { notKept, isOverBudget } = findings;
  if (isLoaded && notKept)
    return ready(
      "NotKept",
      `The code has loaded, but no copy is kept to serve if an update fails. ${notKept}`,
    );
  if (isLoaded) return ready("Loaded", "The code has loaded.");
  if (isToLoad && !isOverBudget) return LOADING;
  return failure && !isToLoad ? failure : notLoaded(fn, findings);
}

function notLoaded(fn: Stored<Fn>, { isOverBudget }: Findings): ConditionState {
  const { namespace, name } = refOf(fn);
  return isOverBudget
    ? progressing(
        LOAD_OVER_BUDGET,
        "The code has not been loaded yet, because the tenant has all the pods of its functionPods budget.",
      )
    : progressing(
        "NotLoaded",
        `The code has not been loaded yet. A call does that, and so does "clad fn update -n ${namespace} --name ${name}".`,
      );
}

function stillServing(verdict: ConditionState, isServing: boolean): ConditionState {
  const message = verdict.message.replace(STILL_SERVING, "");
  return isServing && verdict.status === "False" ? { ...verdict, message: message + STILL_SERVING } : verdict;
}
