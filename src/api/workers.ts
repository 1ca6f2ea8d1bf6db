/**
 * Reads the workers of a packed pod. Each has an annotation on that pod, with the labels and annotations that a pod of
 * its own would have. `workersOf` presents each as such a pod, so scaling, rollouts and routing treat both alike.
 */

import { isRecord, parseJson } from "../base/data.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import { namespaceOf, type Ref, type Stored } from "../kube/objects.ts";
import { portOf, type FunctionPod } from "./function-pods.ts";
import { Annotation, HELD_SECRETS_PREFIX, Label, WORKER_PREFIX } from "./names.ts";

/** The value of a worker's annotation. */
export interface WorkerRecord {
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

/** A worker's name and UID are those of its pod, followed by a slash and the worker's id. */
export function isWorker({ metadata }: Stored): boolean {
  return metadata.uid.includes("/");
}

export function workerIdOf({ metadata }: FunctionPod): string {
  return metadata.uid.split("/")[1] ?? "";
}

/** Returns the name by which the supervisor and the pod's log know a worker. */
export function workerNameOf(worker: FunctionPod): string {
  return `${worker.metadata.labels?.[Label.functionName] ?? ""}.${workerIdOf(worker)}`;
}

/** Takes the name or the UID of a worker or a pod, and returns that of the pod. */
export function ofPod(nameOrUid: string): string {
  return nameOrUid.replace(/\/.*/, "");
}

export function podRefOf(pod: FunctionPod): Ref {
  return { namespace: namespaceOf(pod), name: ofPod(pod.metadata.name) };
}

/** Returns the origin at which a pod or a worker takes its function's requests. */
export function functionOriginOf(
  pod: FunctionPod,
  addresses: Pick<AddressResolver, "pod" | "chosenPort">,
): string | undefined {
  return addresses[isWorker(pod) ? "chosenPort" : "pod"](pod, portOf(pod));
}

/** Returns the group of functions that a packed pod takes. Any other pod has none, and neither has a worker. */
export function groupOf({ metadata }: FunctionPod): string | undefined {
  return metadata.annotations?.[Annotation.group];
}

export function isPackedPod(pod: FunctionPod): boolean {
  return groupOf(pod) !== undefined;
}

/** Returns a worker's record. A tenant can edit the annotation, so whatever is not text is left out. */
export function recordOf({ metadata }: FunctionPod, id: string): WorkerRecord | undefined {
  const record = parseJson(metadata.annotations?.[WORKER_PREFIX + id] ?? "");
  const textsOf = (entries: unknown) =>
    Object.fromEntries(
      Object.entries(isRecord(entries) ? entries : {}).flatMap(([key, value]) =>
        typeof value === "string" ? [[key, value]] : [],
      ),
    );
  return isRecord(record)
    ? { labels: textsOf(record.labels), annotations: textsOf(record.annotations) }
    : undefined;
}

export function workersOf(pod: FunctionPod): FunctionPod[] {
  if (!isPackedPod(pod)) return [];
  return Object.keys(pod.metadata.annotations ?? {}).flatMap((key) => {
    const id = key.slice(WORKER_PREFIX.length);
    const record = key.startsWith(WORKER_PREFIX) && recordOf(pod, id);
    return record ? asWorker(pod, id, record) : [];
  });
}

/** Returns the pods, each followed by its workers. */
export function withWorkers(pods: FunctionPod[]): FunctionPod[] {
  return pods.flatMap((pod) => [pod, ...workersOf(pod)]);
}

const isOfPodOnly = (key: string) => key.startsWith(WORKER_PREFIX) || key.startsWith(HELD_SECRETS_PREFIX);

/** A worker has its pod's status, and stops serving when its pod does. */
export function asWorker(pod: FunctionPod, id: string, record: WorkerRecord): FunctionPod {
  const { name, uid, labels = {}, annotations = {} } = pod.metadata;
  const { [Label.served]: _served, ...inheritedLabels } = labels;
  const metadata = {
    ...pod.metadata,
    name: `${name}/${id}`,
    uid: `${uid}/${id}`,
    labels: { ...inheritedLabels, ...record.labels } as WorkerRecord["labels"],
    annotations: {
      ...Object.fromEntries(Object.entries(annotations).filter(([key]) => !isOfPodOnly(key))),
      ...record.annotations,
      [Annotation.specializedFor]: annotations[Annotation.specializedFor]?.replace(uid, `${uid}/${id}`) ?? "",
    } as WorkerRecord["annotations"],
  };
  Reflect.deleteProperty(metadata.labels, Label.shared);
  Reflect.deleteProperty(metadata.annotations, Annotation.group);
  return { ...pod, metadata };
}
