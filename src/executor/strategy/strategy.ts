/**
 * The interface behind which the executor types differ. `select.ts` chooses the implementation for a
 * function.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { OwnerReference } from "kubernetes-types/meta/v1.js";
import type { FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import type { Ref, Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type {
  Capacity,
  FunctionState,
  ResolvedFunction,
  ResolvedRuntimeFunction,
} from "../function/types.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";

/**
 * How one executor type gives a function its pods. No method writes to the cluster: the callers apply the
 * results.
 */
export interface ExecutorStrategy<Resolved extends ResolvedFunction = ResolvedFunction> {
  /** Whether a pod takes at most `requestsPerPod` requests at once. Otherwise, it takes any number. */
  limitsRequestsPerPod: boolean;
  /** Whether a load request runs in a trial pod, which is outside the budget and is deleted afterwards. */
  usesTrialPods: boolean;
  /**
   * Whether a HorizontalPodAutoscaler adds the pods after the first. The executor then only scales up from
   * zero.
   */
  isAutoscaled: boolean;
  /** Describes the load into a pool pod. It is absent if the pods load their code when they start. */
  specialization?: (resolved: ResolvedRuntimeFunction) => Specialization;

  /** Returns which of the serving pods are outdated, and whether the function can get a new pod. */
  observe(resolved: Resolved, serving: FunctionPod[], caches: ExecutorCaches): Capacity;
  /** Returns how many warm pods to specialize, when routers have asked for `requestedPods` in total. */
  scaleUp(observed: FunctionState, requestedPods: number): number;
  /** Returns the pods from pools that the function no longer needs. */
  scaleDown(input: ScaleDownInput): FunctionPod[];
  /** Returns the Deployment that the function should have for itself in `namespace`, if it needs one. */
  ownDeployment?(fn: Fn, namespace: string): Ref;
  /** Returns the existing Deployments that create the function's pods. */
  deploymentsOf(resolved: Resolved, caches: ExecutorCaches): Stored<Deployment>[];
}

/** How a function is loaded into a pool pod, and how that is recorded on the pod. */
export interface Specialization {
  /** Whether the load may begin while the pod is still in its pool. */
  loadsBeforeClaim: boolean;
  /** The name of the code in the pod's shared volume, if it is not the default. */
  fileName?: string;
  ownerReferences: OwnerReference[];
  /** The labels that the claim adds. */
  labels: Record<string, string>;
  /** The annotation that records the loaded revision. */
  revisionAnnotation: Record<string, string>;
}

export interface ScaleDownInput {
  fn: Fn;
  /** The function's serving pods that came from a pool. */
  pods: FunctionPod[];
  /**
   * Returns the function's state. It is a function because the reaper runs every second, and rarely needs the
   * state.
   */
  observe: () => FunctionState;
  idleTracker: Pick<IdleTracker, "idleMs" | "idleInMs">;
}
