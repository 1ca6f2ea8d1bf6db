/** How a function pod's labels and status are read. The executor, the router and the CLI all go by this. */
import type { ContainerStatus, Pod } from "kubernetes-types/core/v1.js";
import { isDeleting, keyOf, namespaceOf, selector, type Ref, type Stored } from "../kube/objects.ts";
import { Annotation, Label } from "./names.ts";

export type FunctionPod = Stored<Pod>;

export const POOL_SELECTOR = selector({ [Label.executorType]: "poolmgr" });

export const BUILDER_SELECTOR = selector({ [Label.executorType]: "builder" });

/** The values of `executorType` on all of our pods in a tenant. */
export const WORKLOAD_TYPES = ["poolmgr", "builder"];

export type PodState =
  /** In its pool, waiting for a function. */
  | "warm"
  /** Taken for a function that has not been loaded yet. */
  | "claimed"
  | "serving"
  /** Labelled as serving, but restarted or restored since, so nothing is loaded. */
  | "void"
  /** Finishing the requests that it has taken. */
  | "draining";

export function stateOf(pod: FunctionPod): PodState {
  const { labels = {}, annotations = {} } = pod.metadata;
  if (isDeleting(pod) || annotations[Annotation.drainUntil]) return "draining";
  if (!labels[Label.functionName]) return "warm";
  if (labels[Label.served] !== "true") return "claimed";
  const intact = pod.status?.containerStatuses?.some(
    (container) =>
      container.state?.running && incarnationOf(pod, container) === annotations[Annotation.specializedFor],
  );
  return intact ? "serving" : "void";
}

export function incarnationOf(pod: FunctionPod, container: ContainerStatus): string {
  return `${pod.metadata.uid}/${container.containerID ?? ""}`;
}

export function isReady(pod: Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function isRoutable(pod: FunctionPod): boolean {
  return stateOf(pod) === "serving" && isReady(pod) && !pod.spec?.hostNetwork;
}

/** The namespace is the pod's own, never a label's: a tenant can write any label. */
export function functionOf(pod: FunctionPod): Ref | undefined {
  return labelledRef(pod, Label.functionName);
}

export function environmentOf(object: Stored): Ref | undefined {
  return labelledRef(object, Label.environmentName);
}

function labelledRef(object: Stored, label: string): Ref | undefined {
  const name = object.metadata.labels?.[label];
  return name ? { namespace: namespaceOf(object), name } : undefined;
}

/** For `Cache.index`. */
export function keysOf(ref: Ref | undefined): string[] {
  return ref ? [keyOf(ref)] : [];
}

/** For caches: of a pod's spec, only `hostNetwork` is ever read. */
export function trimPod({ metadata, spec, status }: FunctionPod): FunctionPod {
  const trim = (containers?: ContainerStatus[]) =>
    containers?.map(({ name, image, imageID, containerID, ready, restartCount, state }) => {
      return { name, image, imageID, containerID, ready, restartCount, state };
    });
  return {
    metadata: { ...metadata, managedFields: undefined },
    spec: { containers: [], hostNetwork: spec?.hostNetwork },
    status: {
      phase: status?.phase,
      podIP: status?.podIP,
      conditions: status?.conditions,
      containerStatuses: trim(status?.containerStatuses),
      initContainerStatuses: trim(status?.initContainerStatuses),
    },
  };
}
