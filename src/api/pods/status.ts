/** Reads the status of the Deployments and pods of pools, builders and functions. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type KubeObject } from "../../kube/objects.ts";
import type { FunctionPod } from "../function-pods.ts";
import { Annotation } from "../names.ts";

const STARTING = ["ContainerCreating", "PodInitializing"];
const PULL_FAILURES = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"];

const PYTHON_IMAGE_FIX =
  "Unless the Environment sets runtime.image, an operator must build this image with " +
  '"docker build --target cladding-python" and push it under this name, or set the chart value pythonImage. ' +
  "A private registry also needs the Environment's imagepullsecret.";

/**
 * Returns whether an object matches its desired form. It compares hashes, because the API server rewrites
 * quantities and drops zero values.
 */
export function isUpToDate(current: KubeObject | undefined, desired: KubeObject): boolean {
  const summary = ({ metadata }: KubeObject = {}) =>
    [metadata?.annotations?.[Annotation.specDigest], metadata?.ownerReferences?.[0]?.uid].join();
  const replicasOf = (object?: KubeObject) => (object as Deployment | undefined)?.spec?.replicas;
  return (
    summary(current) === summary(desired) &&
    (replicasOf(desired) ?? replicasOf(current)) === replicasOf(current)
  );
}

/** Returns the name of the exceeded ResourceQuota in an API server's error message. */
export function quotaNamedIn(message = ""): string | undefined {
  return /exceeded quota: ([a-z0-9.-]{1,253}),/.exec(message)?.[1];
}

/** Returns the API server's message if it has rejected a Deployment's pods. */
export function replicaFailureOf(pool: Deployment | undefined): string | undefined {
  return pool?.status?.conditions?.find(({ type, status }) => type === "ReplicaFailure" && status === "True")
    ?.message;
}

/**
 * Returns whether pods must be made to meet the `restricted` standard. Fission's images run as root, so this
 * is done only after pods have been rejected. That also detects a cluster-wide default, which no namespace
 * label shows.
 */
export function needsRestriction(pool: Deployment | undefined): boolean {
  const isRejected = replicaFailureOf(pool)?.includes('violates PodSecurity "restricted') ?? false;
  return isRejected || pool?.metadata?.annotations?.[Annotation.restricted] === "true";
}

/** Returns a condition that explains why a pod is not running, if there is a known cause. */
export function podFailureOf(pod: FunctionPod): ConditionState | undefined {
  const { conditions = [], containerStatuses = [], initContainerStatuses = [] } = pod.status ?? {};
  const unscheduled = conditions.find(({ type, status }) => type === "PodScheduled" && status === "False");
  // A cluster autoscaler may be adding a node, so this is not yet a reason to fail requests.
  if (unscheduled)
    return progressing("Unschedulable", `No node has room for the pods: ${unscheduled.message ?? ""}`);

  for (const { name, image, state } of [...initContainerStatuses, ...containerStatuses]) {
    const { reason, message = "" } = state?.waiting ?? {};
    if (!reason || STARTING.includes(reason)) continue;
    if (reason === "CrashLoopBackOff") {
      const logs = `kubectl logs -n ${namespaceOf(pod)} ${pod.metadata.name} -c ${name}`;
      return stalled("ContainerCrashing", `Container ${name} keeps exiting. See why with "${logs}".`);
    }
    if (reason === "CreateContainerConfigError")
      return stalled("ContainerMisconfigured", `Container ${name} cannot be created: ${message}`);
    const fix = isPythonRuntime(pod, name) && PULL_FAILURES.includes(reason) ? `${PYTHON_IMAGE_FIX} ` : "";
    return stalled("ImageUnusable", `Image ${image} cannot be run. ${fix}${message}`);
  }
  return undefined;
}

function isPythonRuntime({ metadata, spec }: FunctionPod, container: string): boolean {
  return metadata.annotations?.[Annotation.runtime] === "python" && container === spec?.containers[0]?.name;
}
