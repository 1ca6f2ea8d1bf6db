/** What the Deployments and pods of pools, builders and functions say of themselves. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type KubeObject } from "../../kube/objects.ts";
import type { FunctionPod } from "../function-pods.ts";
import { Annotation } from "../names.ts";

const STARTING = ["ContainerCreating", "PodInitializing"];

/** By digest, because the API server rewrites quantities and drops zero values. */
export function isUpToDate(current: KubeObject | undefined, desired: KubeObject): boolean {
  const summary = ({ metadata }: KubeObject = {}) =>
    [metadata?.annotations?.[Annotation.specDigest], metadata?.ownerReferences?.[0]?.uid].join();
  const replicasOf = (object?: KubeObject) => (object as Deployment | undefined)?.spec?.replicas;
  return (
    summary(current) === summary(desired) &&
    (replicasOf(desired) ?? replicasOf(current)) === replicasOf(current)
  );
}

/** The ResourceQuota that a refusal by the API server says is used up. */
export function quotaNamedIn(refusal = ""): string | undefined {
  return /exceeded quota: ([a-z0-9.-]{1,253}),/.exec(refusal)?.[1];
}

export function replicaFailureOf(pool: Deployment | undefined): string | undefined {
  return pool?.status?.conditions?.find(({ type, status }) => type === "ReplicaFailure" && status === "True")
    ?.message;
}

/**
 * Stock images run as root, so we ask for `restricted` only where pods have been refused without it.
 * That also covers a cluster-wide default, which no label on the namespace shows.
 */
export function needsRestriction(pool: Deployment | undefined): boolean {
  const refused = replicaFailureOf(pool)?.includes('violates PodSecurity "restricted') ?? false;
  return refused || pool?.metadata?.annotations?.[Annotation.restricted] === "true";
}

export function podFailureOf(pod: FunctionPod): ConditionState | undefined {
  const { conditions = [], containerStatuses = [], initContainerStatuses = [] } = pod.status ?? {};
  const unplaced = conditions.find(({ type, status }) => type === "PodScheduled" && status === "False");
  // An autoscaler may be adding a node, so this is not yet a reason to fail requests.
  if (unplaced)
    return progressing("Unschedulable", `No node has room for the pods: ${unplaced.message ?? ""}`);

  for (const { name, image, state } of [...initContainerStatuses, ...containerStatuses]) {
    const { reason, message = "" } = state?.waiting ?? {};
    if (!reason || STARTING.includes(reason)) continue;
    if (reason === "CrashLoopBackOff") {
      const logs = `kubectl logs -n ${namespaceOf(pod)} ${pod.metadata.name} -c ${name}`;
      return stalled("ContainerCrashing", `Container ${name} keeps exiting. See why with "${logs}".`);
    }
    if (reason === "CreateContainerConfigError")
      return stalled("ContainerMisconfigured", `Container ${name} cannot be created: ${message}`);
    return stalled("ImageUnusable", `Image ${image} cannot be run. ${message}`);
  }
  return undefined;
}
