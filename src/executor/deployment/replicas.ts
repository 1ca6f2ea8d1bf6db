import type { MetricSpec } from "kubernetes-types/autoscaling/v2.js";
import type { Fn } from "../../api/kinds.ts";

export interface Demand {
  /** The replicas that it has now. */
  replicas: number;
  /** A request is waiting for it, or it has yet to show that its code loads. */
  isWanted: boolean;
  isIdle: boolean;
  /** What the tenant's `functionPods` budget leaves once its other Deployments have theirs. */
  share: number;
  /** The tenant's pods from pools. They keep a Deployment from growing, but never make it shrink. */
  pooled: number;
}

export interface Scale {
  least: number;
  most: number;
  replicas: number;
}

/** Between `least` and `most` the autoscaler decides. We take a function to and from zero, and down when idle. */
export function scaleOf(fn: Fn, { replicas, isWanted, isIdle, share, pooled }: Demand): Scale {
  const { MinScale = 0, MaxScale = 0, hpaMetrics = [] } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const allowed = Math.max(share - pooled, Math.min(replicas, share), 0);
  const most = Math.min(Math.max(MaxScale, MinScale, 1), allowed);
  const least = Math.min(Math.max(MinScale, 0), most);
  // Other metrics than CPU can stay high without requests, and the autoscaler would undo each scale-down short of zero.
  const mayShrink = least === 0 || (hpaMetrics as unknown as MetricSpec[]).every(isCpu);
  const wanted = isWanted ? Math.max(replicas, 1) : isIdle && mayShrink ? least : replicas;
  return { least, most, replicas: Math.min(Math.max(wanted, least), most) };
}

function isCpu({ resource, containerResource }: MetricSpec): boolean {
  return (resource ?? containerResource)?.name === "cpu";
}
