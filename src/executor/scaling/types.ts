/** The inputs, state and results of a scaling decision. */

import type { FunctionPod } from "../../api/function-pods.ts";
import type { PodDemand } from "../../api/protocol.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { FunctionState, ResolvedFunction, ResolvedRuntimeFunction } from "../function/types.ts";

/** A router's request that a function have at least `pods` serving pods. */
export interface ScaleRequest extends PodDemand {
  since: number;
  trace?: TraceContext;
  /**
   * The request is from an alias that is about to move to this version. Only its first pod is as urgent as a
   * router's, and that pod may exceed the budget.
   */
  isWarmUp?: boolean;
}

/** A warm pod that is being specialized. */
export interface PodStart {
  pod: FunctionPod;
  resolved: ResolvedRuntimeFunction;
  /** A trial pod only shows whether the code loads. It does not count against the budget. */
  isTrial: boolean;
}

/** The failed starts of a revision since its last successful one. */
export interface StartFailures {
  revision: string;
  count: number;
  /**
   * Why the last start failed. It is absent while the failures may be the fault of the pods and not of the
   * function.
   */
  condition?: ConditionState;
  /** No pod is started before this time. */
  retryAt?: number;
}

export interface RevisionState {
  /** Since when the blocking condition has been `False`. */
  blockedSince?: number;
  failures?: StartFailures;
}

/**
 * What the leader remembers about scaling a function. A new leader needs none of it, because routers ask
 * again.
 */
export interface ScaleState {
  own: RevisionState;
  /** The same for the code that last loaded. */
  fallback: RevisionState;
  /** Since when requests have waited for a pod that is loading a revision which has never loaded. */
  loading?: { revision: string; since: number };
  /**
   * The API server has rejected the function's Deployment. This lasts until the Function controller clears
   * it.
   */
  deploymentRejection?: { revision: string; condition: ConditionState };
}

/** The inputs of a decision. Those that are costly and rarely needed are functions. */
export interface ScaleObservation<Request extends ScaleRequest = ScaleRequest> {
  /** Whether the Function exists. */
  exists: boolean;
  function: FunctionState;
  requests: Request[];
  /** The starts that are in progress for this function, and for all of its tenant's functions. */
  starts: PodStart[];
  tenantStarts: PodStart[];
  /** How many serving pods are still in `starts`, because the write that labels them has not finished. */
  assumedPods: number;
  pods: () => FunctionPod[];
  /** The replicas of the function's own Deployments. */
  replicas: () => number;
  /** How many more pods the tenant's budget allows. */
  freeBudget: () => number;
  /** The message for a request that the budget does not allow. */
  overBudgetMessage: () => string;
  /** Whether a pod on this pod's node was unreachable a short time ago. */
  isOnUnreachableNode: (pod: FunctionPod) => boolean;
  /** The number of pods that provisioned concurrency keeps for the function now. */
  provisionedPods: number;
  /** The most starts at a time for pods that no caller waits for. */
  maxStartsAhead: number;
  /** Whether a router waits for a pod from the same pool, for any function. */
  isPoolAwaited: () => boolean;
}

export type ScaleAction<Request extends ScaleRequest = ScaleRequest> =
  | { type: "startPod"; pod: FunctionPod; resolved: ResolvedRuntimeFunction; trace?: TraceContext }
  /**
   * Try the code in a trial pod, if `chooseTrialPod` finds one after the other functions have been scaled.
   */
  | { type: "startTrial"; resolved: ResolvedRuntimeFunction }
  | { type: "respond"; request: Request; pods: FunctionPod[] }
  | { type: "reject"; request: Request; status: number; message: string }
  /** Have the Function controller scale the Deployment up, from zero or for a warm-up. */
  | { type: "scaleDeployment" }
  | { type: "recordSlowLoad" | "retryQuota"; resolved: ResolvedFunction }
  | { type: "requestTenantRepair" };

export interface ScaleDecision<Request extends ScaleRequest = ScaleRequest> {
  /** The next state. It is absent if there is nothing to remember. */
  state?: ScaleState;
  actions: ScaleAction<Request>[];
  /** Decide again after this time. Timeouts and backoffs end without an event. */
  requeueAfterMs?: number;
}

/** The function's own code or its fallback, with what is remembered about it. */
export interface Revision extends RevisionState {
  observed: FunctionState;
  rejection?: ConditionState;
}
