/** What Fission has left in a tenant: its pods, and the templates that could bring one back. */
import type { Deployment, ReplicaSet } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { isDeploymentBacked } from "../api/function-pods.ts";
import { Label } from "../api/names.ts";
import { isFissionPod } from "../api/fission-compat.ts";
import type { KubeClient } from "../kube/client.ts";
import { Deployments, Pods, ReplicaSets } from "../kube/kinds.ts";
import { isDeleting, type Kind, type KubeObject, type Stored } from "../kube/objects.ts";
import { listWorkloadsOfKind } from "../tenancy/workloads.ts";

export interface Workloads {
  deployments: Stored<Deployment>[];
  replicaSets: Stored<ReplicaSet>[];
  pods: Stored<Pod>[];
}

export const POD_KINDS = ["waiting", "serving", "deployed", "builder"] as const;
export type PodKind = (typeof POD_KINDS)[number];

/** Ours and Fission's. It throws if any list fails, since a part would pass for the whole. */
export async function listWorkloads(
  kube: Pick<KubeClient, "list">,
  namespaces: string[],
  signal?: AbortSignal,
): Promise<Workloads> {
  const list = <T extends KubeObject>(kind: Kind<T>) =>
    listWorkloadsOfKind(kube, kind, namespaces, { signal });
  // Makers first: one that goes between two lists has left what it made for the next.
  return {
    deployments: await list(Deployments),
    replicaSets: await list(ReplicaSets),
    pods: await list(Pods),
  };
}

/** A pod that is terminating or has ended starts no container again, so it reads no Secret again. */
export function remnantsAmong({ deployments, replicaSets, pods }: Workloads): Workloads {
  const canMakePods = (maker: Deployment | ReplicaSet) =>
    !isDeleting(maker) && isFissionPod(maker.spec?.template ?? {});
  return {
    deployments: deployments.filter(canMakePods),
    replicaSets: replicaSets.filter(canMakePods),
    pods: pods.filter((pod) => isLive(pod) && isFissionPod(pod)),
  };
}

export function isLive(pod: Pod): boolean {
  return !isDeleting(pod) && !["Succeeded", "Failed"].includes(pod.status?.phase ?? "");
}

export function countOf({ deployments, replicaSets, pods }: Workloads): number {
  return deployments.length + replicaSets.length + pods.length;
}

export function podKindOf(pod: Pod): PodKind {
  const labels = pod.metadata?.labels ?? {};
  if (isDeploymentBacked(pod)) return "deployed";
  if (labels[Label.executorType] !== "poolmgr") return "builder";
  return labels[Label.functionName] || labels[Label.shared] ? "serving" : "waiting";
}
