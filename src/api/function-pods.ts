/** How a function pod's labels and status are read. The executor, the router and the CLI all go by this. */
import type { ContainerStatus, Pod } from "kubernetes-types/core/v1.js";
import {
  isDeleting,
  keyOf,
  namespaceOf,
  selector,
  type KubeObject,
  type Ref,
  type Stored,
} from "../kube/objects.ts";
import { Annotation, FETCHER_CONTAINER, Label, LOADED_PREFIX, Port } from "./names.ts";

export type FunctionPod = Stored<Pod>;

export const FUNCTION_SELECTOR = `${Label.executorType} in (poolmgr,newdeploy,container)`;

/** The objects of functions that have a Deployment of their own. */
export const DEPLOYMENT_BACKED_SELECTOR = `${Label.executorType} in (newdeploy,container)`;

/** Ours and Fission's. */
export const BUILDER_SELECTOR = selector({ [Label.owner]: "buildermgr" });

/** The values of `executorType` on all of our pods in a tenant. */
export const WORKLOAD_TYPES = ["poolmgr", "newdeploy", "container", "builder"];

export type PodState =
  /** In its pool, waiting for a function. */
  | "warm"
  /** Taken for a function that has not been loaded yet. */
  | "claimed"
  /** Of a function's own Deployment, and not ready. */
  | "starting"
  | "serving"
  /** Labelled as serving, but restarted or restored since, so nothing is loaded. */
  | "void"
  /** Finishing the requests that it has taken. */
  | "draining";

export function stateOf(pod: FunctionPod): PodState {
  const { labels = {}, annotations = {} } = pod.metadata;
  if (isDeleting(pod) || annotations[Annotation.drainUntil]) return "draining";
  if (isDeploymentBacked(pod)) return isReady(pod) ? "serving" : "starting";
  if (!labels[Label.functionName] && !isShared(pod)) return "warm";
  if (isUnadopted(pod)) return isAsFissionLeftIt(pod) ? "serving" : "void";
  if (labels[Label.served] !== "true") return "claimed";
  const intact = pod.status?.containerStatuses?.some(
    (container) =>
      container.state?.running &&
      podAndContainerId(pod, container) === annotations[Annotation.specializedFor],
  );
  return intact ? "serving" : "void";
}

/** Fission has loaded a function into it, and our executor has yet to record which. */
export function isUnadopted({ metadata: { annotations = {} } }: FunctionPod): boolean {
  return Annotation.fissionAddress in annotations && !annotations[Annotation.specializedFor];
}

/** Fission records no incarnation. But a restored pod has another address, and a restart is counted. */
function isAsFissionLeftIt({ metadata, status }: FunctionPod): boolean {
  const { podIP = "", containerStatuses = [] } = status ?? {};
  return (
    metadata.labels?.[Label.served] === "true" &&
    metadata.annotations?.[Annotation.fissionAddress] === `${podIP}:${Port.runtime}` &&
    containerStatuses.every(({ name, restartCount }) => name === FETCHER_CONTAINER || restartCount === 0)
  );
}

export function executorOf({ metadata }: KubeObject): string | undefined {
  return metadata?.labels?.[Label.executorType];
}

/** Whether it is of a function's own Deployment, and so for Kubernetes to start and stop. */
export function isDeploymentBacked(object: KubeObject): boolean {
  return executorOf(object) === "newdeploy" || executorOf(object) === "container";
}

export function isShared({ metadata }: FunctionPod): boolean {
  return metadata.labels?.[Label.shared] === "true";
}

export function isUsed({ metadata }: FunctionPod): boolean {
  return metadata.annotations?.[Annotation.spent] !== undefined;
}

/** For a pod or a template. Fission's have no annotation, and exactly one port. */
export function portOf(pod: Pick<Pod, "metadata" | "spec">): number {
  const given =
    pod.metadata?.annotations?.[Annotation.port] ?? pod.spec?.containers[0]?.ports?.[0]?.containerPort;
  const port = executorOf(pod) === "container" ? Number(given) : 0;
  return Number.isInteger(port) && port > 0 && port < 2 ** 16 ? port : Port.runtime;
}

/** A shared pod's runtime knows functions by UID, so one that has been made anew is not loaded, whatever its code. */
export function revisionIn(pod: FunctionPod, { metadata }: Stored): string | undefined {
  const { annotations = {} } = pod.metadata;
  if (!isShared(pod)) return annotations[Annotation.functionRevision];
  const [uid, revision] = annotations[LOADED_PREFIX + metadata.name]?.split("/") ?? [];
  return uid === metadata.uid ? revision : undefined;
}

export function podAndContainerId(pod: FunctionPod, container: ContainerStatus): string {
  return `${pod.metadata.uid}/${container.containerID ?? ""}`;
}

export function isReady(pod: Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function isRoutable(pod: FunctionPod): boolean {
  return stateOf(pod) === "serving" && isReady(pod) && !pod.spec?.hostNetwork;
}

/** The namespace is the pod's own, never a label's: a tenant can write any label. */
export function functionOf(object: Stored): Ref | undefined {
  return labelledRef(object, Label.functionName);
}

/** The same, for a pod that may be shared. */
export function functionsIn(pod: FunctionPod): Ref[] {
  if (!isShared(pod)) return [functionOf(pod) ?? []].flat();
  return Object.keys(pod.metadata.annotations ?? {})
    .filter((key) => key.startsWith(LOADED_PREFIX))
    .map((key) => ({ namespace: namespaceOf(pod), name: key.slice(LOADED_PREFIX.length) }));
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

/** For caches: of a pod's spec, only `hostNetwork` and the first port are ever read. */
export function transformPod({ metadata, spec, status }: FunctionPod): FunctionPod {
  const transform = (containers?: ContainerStatus[]) =>
    containers?.map(({ name, image, imageID, containerID, ready, restartCount, state, lastState }) => {
      return { name, image, imageID, containerID, ready, restartCount, state, lastState };
    });
  return {
    metadata: { ...metadata, managedFields: undefined },
    spec: {
      containers: (spec?.containers ?? []).slice(0, 1).map(({ name, ports }) => ({ name, ports })),
      hostNetwork: spec?.hostNetwork,
      nodeName: spec?.nodeName,
    },
    status: {
      phase: status?.phase,
      podIP: status?.podIP,
      conditions: status?.conditions,
      containerStatuses: transform(status?.containerStatuses),
      initContainerStatuses: transform(status?.initContainerStatuses),
    },
  };
}
