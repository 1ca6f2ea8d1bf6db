/**
 * Finds the workloads that Fission created in a tenant: pods, and the Deployments and ReplicaSets that can
 * create more.
 */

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

/**
 * In order: unspecialized pool pods, specialized pool pods, pods of a function's Deployment, and builder
 * pods.
 */
export const POD_KINDS = ["waiting", "serving", "deployed", "builder"] as const;
export type PodKind = (typeof POD_KINDS)[number];

/**
 * Lists both Cladding's and Fission's workloads. It throws if any list fails, so that a part is never taken
 * for the whole.
 */
export async function listWorkloads(
  kube: Pick<KubeClient, "list">,
  namespaces: string[],
  signal?: AbortSignal,
): Promise<Workloads> {
  const list = <T extends KubeObject>(kind: Kind<T>) =>
    listWorkloadsOfKind(kube, kind, namespaces, { signal });
  // Owners are listed first. If one is deleted between two lists, the later list still shows the pods that it
  // created.
  return {
    deployments: await list(Deployments),
    replicaSets: await list(ReplicaSets),
    pods: await list(Pods),
  };
}

/**
 * Returns the workloads that Fission created and that can still start a container, which would read the
 * tenant's Secret. Pods that are terminating or have ended cannot.
 */
export function fissionWorkloadsAmong({ deployments, replicaSets, pods }: Workloads): Workloads {
  const canCreateFissionPods = (owner: Deployment | ReplicaSet) =>
    !isDeleting(owner) && isFissionPod(owner.spec?.template ?? {});
  return {
    deployments: deployments.filter(canCreateFissionPods),
    replicaSets: replicaSets.filter(canCreateFissionPods),
    pods: pods.filter((pod) => isLive(pod) && isFissionPod(pod)),
  };
}

export function isLive(pod: Pod): boolean {
  return !isDeleting(pod) && !["Succeeded", "Failed"].includes(pod.status?.phase ?? "");
}

export function countWorkloads({ deployments, replicaSets, pods }: Workloads): number {
  return deployments.length + replicaSets.length + pods.length;
}

export function podKindOf(pod: Pod): PodKind {
  const labels = pod.metadata?.labels ?? {};
  if (isDeploymentBacked(pod)) return "deployed";
  if (labels[Label.executorType] !== "poolmgr") return "builder";
  return labels[Label.functionName] || labels[Label.shared] ? "serving" : "waiting";
}
