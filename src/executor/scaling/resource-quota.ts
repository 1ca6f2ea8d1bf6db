/** Recognizes pods that a ResourceQuota has rejected, and makes Kubernetes retry them. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { Annotation } from "../../api/names.ts";
import { quotaNamedIn, replicaFailureOf } from "../../api/pods/status.ts";
import { SECOND } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { Deployments } from "../../kube/kinds.ts";
import { refOf, type Stored } from "../../kube/objects.ts";

export const QUOTA_EXCEEDED = "QuotaExceeded";

export type QuotaRetrier = (deployments: Stored<Deployment>[], signal: AbortSignal) => void;

const RETRY_EVERY_MS = SECOND / 2;

/**
 * Gives a rejection by a ResourceQuota its own reason, because clients get a different HTTP status for it.
 */
export function classifyQuotaError<V extends ConditionState | undefined>(condition: V): V | ConditionState {
  if (condition?.status !== "False" || !quotaNamedIn(condition.message)) return condition;
  const cause = /exceeded quota: .*/.exec(condition.message)?.[0] ?? "";
  return stalled(QUOTA_EXCEEDED, `A ResourceQuota leaves no room (${cause}). Free some, or have it raised.`);
}

/**
 * Returns a function that makes the Deployments' ReplicaSets retry at once. After a rejection, a ReplicaSet
 * backs off for up to 15 minutes, even if the quota has room sooner. Any change ends that backoff, and a
 * ReplicaSet inherits the annotations of its Deployment.
 */
export function quotaRetrier(kube: KubeClient): QuotaRetrier {
  const recent = new Set<string>();
  return (deployments, signal) => {
    for (const deployment of deployments) {
      const { uid } = deployment.metadata;
      if (recent.has(uid) || !quotaNamedIn(replicaFailureOf(deployment))) continue;
      recent.add(uid);
      const patch = { metadata: { uid, annotations: { [Annotation.retriedAt]: new Date().toISOString() } } };
      void kube
        .patch(Deployments, refOf(deployment), patch, { signal })
        // The next request for a pod causes another attempt.
        .catch(() => undefined)
        .then(() => setTimeout(() => recent.delete(uid), RETRY_EVERY_MS).unref());
    }
  };
}
