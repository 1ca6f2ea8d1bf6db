/** Computes the replicas of a function's Deployment, and the range of its HorizontalPodAutoscaler. */

import type { MetricSpec } from "kubernetes-types/autoscaling/v2.js";
import type { Fn } from "../../api/kinds.ts";

/** The part of the tenant's `functionPods` budget that one Deployment may use. */
export interface DeploymentShare {
  /** The budget, less the replicas of the tenant's other Deployments. */
  share: number;
  /**
   * The number of pods that the tenant has taken from pools. They stop a Deployment from growing, but never
   * shrink it.
   */
  pooled: number;
  /** `share` counts writes that are in progress and may still fail. */
  isProvisional?: boolean;
  /**
   * The move of an alias may take one replica above the budget. A Deployment may `start` it for a warm-up, may `keep`
   * its replicas while it exists, or must `release` it.
   */
  extraReplica?: "start" | "keep" | "release";
}

export interface ReplicaDemand extends DeploymentShare {
  /** The replicas that the Deployment has now. */
  replicas: number;
  /** A request is waiting for a pod, or a pod is needed to show that the code loads. */
  isWanted: boolean;
  /** The replicas that an alias waits for before it moves to this version. */
  warmUpPods?: number;
  isIdle: boolean;
  ignoresMinScale?: boolean;
}

export interface ReplicaRange {
  min: number;
  max: number;
  replicas: number;
}

/**
 * The executor scales a function up from zero, and down to `min` when it is idle. Otherwise, the autoscaler
 * decides.
 */
export function desiredReplicas(fn: Fn, demand: ReplicaDemand): ReplicaRange {
  const { replicas, isWanted, warmUpPods = 0, isIdle, ignoresMinScale } = demand;
  const { MinScale = 0, MaxScale = 0, hpaMetrics = [] } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const max = Math.min(Math.max(MaxScale, MinScale, 1), allowedReplicas(demand));
  const min = ignoresMinScale ? 0 : Math.min(Math.max(MinScale, 0), max);
  // A metric other than CPU can stay high without requests. The autoscaler would then undo any scale-down
  // except to zero.
  const mayShrink = min === 0 || (hpaMetrics as unknown as MetricSpec[]).every(isCpu);
  const wanted = isWanted ? Math.max(replicas, warmUpPods, 1) : isIdle && mayShrink ? min : replicas;
  return { min, max, replicas: Math.min(Math.max(wanted, min), max) };
}

function allowedReplicas({ replicas, warmUpPods, share, pooled, extraReplica }: ReplicaDemand): number {
  const mayStart = extraReplica === "start" && Boolean(warmUpPods) && share === pooled;
  const mayKeep = extraReplica === "start" || extraReplica === "keep";
  return Math.max(share - pooled, Math.min(replicas, share + Number(mayKeep)), Number(mayStart));
}

function isCpu({ resource, containerResource }: MetricSpec): boolean {
  return (resource ?? containerResource)?.name === "cpu";
}
