/**
 * Reads a function pod's state from its labels, annotations and status. The executor, router and CLI all use
 * this.
 */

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
import { parseQualifiedName, qualifiedName } from "./function-target.ts";
import { Annotation, FETCHER_CONTAINER, Label, LOADED_PREFIX, Port } from "./names.ts";

export type FunctionPod = Stored<Pod>;

/**
 * Ends the label `executorType` on a version's Deployment and its pods. The Function's own Deployment, Service and
 * autoscaler select pods by `executorType` and `functionName`, and must not select those of a version.
 */
export const VERSION_TYPE_SUFFIX = "-version";

const DEPLOYMENT_TYPES = ["newdeploy", "container"].flatMap((type) => [type, type + VERSION_TYPE_SUFFIX]);

export const FUNCTION_SELECTOR = `${Label.executorType} in (poolmgr,${DEPLOYMENT_TYPES.join()})`;

/** Selects the objects of functions that have their own Deployment. */
export const DEPLOYMENT_BACKED_SELECTOR = `${Label.executorType} in (${DEPLOYMENT_TYPES.join()})`;

/** Selects the builders of both Cladding and Fission. */
export const BUILDER_SELECTOR = selector({ [Label.owner]: "buildermgr" });

/** The values of the label `executorType` on Cladding's pods in a tenant's namespace. */
export const WORKLOAD_TYPES = ["poolmgr", ...DEPLOYMENT_TYPES, "builder"];

export type PodState =
  /** The pod is in its pool, with no function. */
  | "warm"
  /** The pod has been assigned to a function, whose code is not loaded yet. */
  | "claimed"
  /** The pod belongs to a function's own Deployment, and is not ready. */
  | "starting"
  | "serving"
  /** The pod is labelled as serving, but has been restarted or restored since, so no code is loaded. */
  | "void"
  /** The pod takes no new requests, and is finishing those that it has. */
  | "draining";

export function stateOf(pod: FunctionPod): PodState {
  const { labels = {}, annotations = {} } = pod.metadata;
  if (isDeleting(pod) || annotations[Annotation.drainUntil]) return "draining";
  if (isDeploymentBacked(pod)) return isReady(pod) ? "serving" : "starting";
  if (!labels[Label.functionName] && !isShared(pod)) return "warm";
  if (isUnadopted(pod)) return isUnchangedSinceFissionLoaded(pod) ? "serving" : "void";
  if (labels[Label.served] !== "true") return "claimed";
  const intact = pod.status?.containerStatuses?.some(
    (container) =>
      container.state?.running &&
      podAndContainerId(pod, container) === annotations[Annotation.specializedFor],
  );
  return intact ? "serving" : "void";
}

/** Returns whether Fission has specialized the pod, and Cladding's executor has not yet annotated it. */
export function isUnadopted({ metadata: { annotations = {} } }: FunctionPod): boolean {
  return Annotation.fissionAddress in annotations && !annotations[Annotation.specializedFor];
}

/**
 * Returns whether a pod that Fission specialized still has its code. Fission records no container id, but a
 * restored pod has another IP, and a restarted one has a restart count.
 */
function isUnchangedSinceFissionLoaded({ metadata, status }: FunctionPod): boolean {
  const { podIP = "", containerStatuses = [] } = status ?? {};
  return (
    metadata.labels?.[Label.served] === "true" &&
    metadata.annotations?.[Annotation.fissionAddress] === `${podIP}:${Port.runtime}` &&
    containerStatuses.every(({ name, restartCount }) => name === FETCHER_CONTAINER || restartCount === 0)
  );
}

export function executorOf({ metadata }: KubeObject): string | undefined {
  return metadata?.labels?.[Label.executorType]?.replace(VERSION_TYPE_SUFFIX, "");
}

/**
 * Returns whether an object belongs to a function's own Deployment, whose pods Kubernetes starts and stops.
 */
export function isDeploymentBacked(object: KubeObject): boolean {
  return executorOf(object) === "newdeploy" || executorOf(object) === "container";
}

export function isShared({ metadata }: FunctionPod): boolean {
  return metadata.labels?.[Label.shared] === "true";
}

export function hasBuiltInRuntime({ metadata }: FunctionPod): boolean {
  return metadata.annotations?.[Annotation.runtime] !== undefined;
}

/** Returns whether the pod of a `onceOnly` function has had its request. */
export function isUsed({ metadata }: FunctionPod): boolean {
  return metadata.annotations?.[Annotation.spent] !== undefined;
}

/**
 * Returns the port that a pod, a worker or a template serves on. Fission's pods have no port annotation, but exactly one
 * port.
 */
export function portOf(pod: Pick<Pod, "metadata" | "spec">): number {
  const given =
    pod.metadata?.annotations?.[Annotation.port] ?? pod.spec?.containers[0]?.ports?.[0]?.containerPort;
  const port = executorOf(pod) === "container" || pod.metadata?.uid?.includes("/") ? Number(given) : 0;
  return Number.isInteger(port) && port > 0 && port < 2 ** 16 ? port : Port.runtime;
}

/**
 * Returns the revision of a Function that a pod has loaded. A shared pod's runtime identifies functions by
 * UID, so a Function that was deleted and created again counts as not loaded, even with the same code.
 */
export function revisionIn(pod: FunctionPod, { metadata }: Stored): string | undefined {
  const { annotations = {} } = pod.metadata;
  if (!isShared(pod)) return annotations[Annotation.functionRevision];
  const [uid, revision] = annotations[loadedKey(metadata.name)]?.split("/") ?? [];
  return uid === metadata.uid ? revision : undefined;
}

/**
 * Returns the key of the annotation that records a function in a shared pod. A version `NAME-v2` is written as
 * `NAME.v2`, because a Function may have the name of another Function's version.
 */
export function loadedKey(name: string): string {
  const { fn, version } = parseQualifiedName(name);
  return LOADED_PREFIX + (version?.replace(/-(v\d+)$/, ".$1") ?? fn);
}

/** Returns that annotation. Its value is `UID/REVISION`, and `UID/REVISION/FUNCTION` for a version. */
export function loadedAnnotation({ metadata }: Stored, revision: string): Record<string, string> {
  const { fn, version } = parseQualifiedName(metadata.name);
  return { [loadedKey(metadata.name)]: [metadata.uid, revision, ...(version ? [fn] : [])].join("/") };
}

/**
 * Returns the value of the `specializedFor` annotation. It changes when the pod is restored or the container
 * restarts.
 */
export function podAndContainerId(pod: FunctionPod, container: ContainerStatus): string {
  return `${pod.metadata.uid}/${container.containerID ?? ""}`;
}

export function isReady(pod: Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function isRoutable(pod: FunctionPod): boolean {
  return stateOf(pod) === "serving" && isReady(pod) && !pod.spec?.hostNetwork;
}

/**
 * Returns the Function or version in an object's labels, by qualified name. The namespace is the object's own,
 * because a tenant can write any label.
 */
export function functionOf(object: Stored): Ref | undefined {
  const ref = labelledRef(object, Label.functionName);
  return ref && { ...ref, name: qualifiedName(ref.name, object.metadata.labels?.[Label.functionVersion]) };
}

/** Returns every Function and version that a pod holds. A shared pod can hold many. */
export function functionsIn(pod: FunctionPod): Ref[] {
  if (!isShared(pod)) return [functionOf(pod) ?? []].flat();
  return Object.entries(pod.metadata.annotations ?? {})
    .filter(([key]) => key.startsWith(LOADED_PREFIX))
    .map(([key, value]) => {
      const [name, fn] = [key.slice(LOADED_PREFIX.length), value.split("/")[2]];
      return { namespace: namespaceOf(pod), name: fn ? qualifiedName(fn, name.replace(".", "-")) : name };
    });
}

export function environmentOf(object: Stored): Ref | undefined {
  return labelledRef(object, Label.environmentName);
}

function labelledRef(object: Stored, label: string): Ref | undefined {
  const name = object.metadata.labels?.[label];
  return name ? { namespace: namespaceOf(object), name } : undefined;
}

/** Returns a ref as a list of keys for `Cache.index`. */
export function keysOf(ref: Ref | undefined): string[] {
  return ref ? [keyOf(ref)] : [];
}

/** A cache transform that keeps only the parts of a pod's spec and status that components read. */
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
