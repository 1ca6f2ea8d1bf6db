/** Computes a Function's `Ready` and `Loaded` conditions. */

import type { Fn } from "../../api/kinds.ts";
import { LOAD_OVER_BUDGET } from "../../api/conditions.ts";
import { findCondition, progressing, ready, type ConditionState } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { STARTING } from "../deployment/status.ts";
import { classifyQuotaError } from "../scaling/resource-quota.ts";
import { versionNameOf } from "./identity.ts";
import { SYNCING } from "./resolve.ts";
import type { FunctionState, ResolvedFunction } from "./types.ts";

export interface StatusInputs {
  /** Why the API server has rejected the function's Deployment, Service or autoscaler. */
  rejection?: ConditionState;
  /** Why the last start of the current revision failed, if it did. */
  failure?: ConditionState;
  /** A load has been requested, and the tenant's budget has no pod for it. */
  isOverBudget?: boolean;
  /** Why the code that has loaded could not be copied. */
  copyError?: string;
}

const STILL_SERVING = "\nMeanwhile the previous version goes on serving.";

const LOADING = progressing("Loading", "Waiting for a pod to load the code.");

export function readyCondition(
  fn: Stored<Fn>,
  observed: FunctionState,
  inputs: StatusInputs,
): ConditionState {
  const { resolved, serving, previousExecutorPods, blockingCondition, fallback, isLoaded, isLoadRequested } =
    observed;
  const outdated = [...observed.outdated, ...previousExecutorPods];
  const available = ready(
    "Available",
    isLoaded || versionNameOf(fn)
      ? "The function can be called."
      : `Its references resolve. ${notLoaded(fn, inputs).message}`,
  );
  const rejection = classifyQuotaError(inputs.rejection);
  if (rejection) return rejection;
  if (!resolved) return stillServing(blockingCondition ?? SYNCING, fallback !== undefined);
  if (serving.length > 0 && outdated.length === 0) return available;
  if (isLoadRequested) return blockingCondition ?? (inputs.isOverBudget ? available : LOADING);

  const problem = inputs.failure ?? observed.failure ?? blockingCondition;
  if (problem?.status === "False")
    return stillServing(problem, outdated.length > 0 || fallback !== undefined);
  if (outdated.length > 0) return progressing("Updating", "Pods of the previous version are being replaced.");
  return !problem || (problem === STARTING && wasReady(fn, resolved)) ? available : problem;
}

/**
 * Returns whether this revision has been ready. If so, scaling from zero keeps `Ready=True`, which also saves
 * two writes.
 */
function wasReady(fn: Stored<Fn>, { revision }: ResolvedFunction): boolean {
  return fn.status?.revision === revision && findCondition(fn, "Ready")?.status === "True";
}

/** Returns the `Loaded` condition, which describes the revision in `status.revision`. */
export function loadedCondition(
  fn: Stored<Fn>,
  { isLoaded, isLoadRequested, failure }: FunctionState,
  inputs: StatusInputs,
): ConditionState {
  const { copyError, isOverBudget } = inputs;
  if (isLoaded && copyError)
    return ready(
      "NotKept",
      `The code has loaded, but no copy is kept to serve if an update fails. ${copyError}`,
    );
  if (isLoaded) return ready("Loaded", "The code has loaded.");
  if (isLoadRequested && !isOverBudget) return LOADING;
  return failure && !isLoadRequested ? failure : notLoaded(fn, inputs);
}

function notLoaded(fn: Stored<Fn>, { isOverBudget }: StatusInputs): ConditionState {
  const { namespace, name } = refOf(fn);
  return isOverBudget
    ? progressing(
        LOAD_OVER_BUDGET,
        "The code has not been loaded yet, because the tenant is using all the pods of its functionPods budget.",
      )
    : progressing(
        "NotLoaded",
        `The code has not been loaded yet. To load it, call the function or run "clad fn update -n ${namespace} --name ${name}".`,
      );
}

function stillServing(condition: ConditionState, isServing: boolean): ConditionState {
  const message = condition.message.replace(STILL_SERVING, "");
  return isServing && condition.status === "False"
    ? { ...condition, message: message + STILL_SERVING }
    : condition;
}
