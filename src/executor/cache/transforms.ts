/** The cache transforms of the executor. They drop the fields that it never reads, which saves memory. */

import type { ManagedFieldsEntry } from "kubernetes-types/meta/v1.js";
import { executorTypeOf } from "../../api/defaults.ts";
import { transformPod, type FunctionPod } from "../../api/function-pods.ts";
import { ignoredInEnvironment, ignoredInFunction } from "../../api/ignored-fields.ts";
import type { Environment, Fn, FunctionAlias, FunctionVersion } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { bareMetadata, withCladdingAnnotations } from "../../api/transforms.ts";
import { effectiveSpec } from "../../api/versions/content.ts";
import type { Stored } from "../../kube/objects.ts";
import { clearedAtOf, mountedSecrets } from "../pod/loaded-secrets.ts";
import { keepLastUpdateManager } from "../function/status-debounce.ts";
import { sumOf } from "../../base/data.ts";
import { parseQuantity } from "../../kube/quantity.ts";

/**
 * A runtime receives a pooled function's labels and annotations only if the JSON of each is at most this
 * long.
 */
const MAX_METADATA_LENGTH = 4096;

const isSmall = (entries: object = {}) => JSON.stringify(entries).length <= MAX_METADATA_LENGTH;

/**
 * Returns the note about the object's fields that have no effect. The transform computes it, because it drops
 * those fields.
 */
export function ignoredOf(transformed: object, hasWorkers = false): string | undefined {
  const { ignored, ignoredWithWorkers } = transformed as { ignored?: string; ignoredWithWorkers?: string };
  return hasWorkers ? ignoredWithWorkers : ignored;
}

export function transformFunction(fn: Stored<Fn>, writers: ManagedFieldsEntry[]): Stored<Fn> {
  const { labels, annotations, finalizers } = fn.metadata;
  const executor = executorTypeOf(fn);
  const isStrict = annotations?.[Annotation.concurrencyEnforcement] === "strict";
  const fromClients = [Annotation.loadRequested, Annotation.updatingSince, Annotation.lastSequence].map(
    (key) => [key, annotations?.[key]?.slice(0, 64)] as const,
  );
  const kept = {
    metadata: {
      ...bareMetadata(fn),
      finalizers,
      labels: executor !== "poolmgr" || isSmall(labels) ? labels : undefined,
      annotations: isSmall(annotations)
        ? annotations
        : {
            ...(isStrict && { [Annotation.concurrencyEnforcement]: "strict" }),
            ...Object.fromEntries(
              fromClients.flatMap(([key, value]) => (value === undefined ? [] : [[key, value]])),
            ),
          },
    },
    spec: effectiveSpec(fn.spec),
    status: fn.status,
    ignored: ignoredInFunction(fn),
    ignoredWithWorkers: ignoredInFunction(fn, true),
  };
  return keepLastUpdateManager<Fn>(kept, writers);
}

export function transformVersion(version: Stored<FunctionVersion>): Stored<FunctionVersion> {
  const spec = { ...version.spec, snapshot: effectiveSpec(version.spec.snapshot) };
  return { metadata: ownedMetadata(version), spec, status: version.status };
}

export function transformAlias(alias: Stored<FunctionAlias>): Stored<FunctionAlias> {
  return { metadata: ownedMetadata(alias), spec: alias.spec, status: alias.status };
}

/** Returns the metadata with its owners, its labels, and Cladding's and Fission's annotations. */
function ownedMetadata(object: Stored): Stored["metadata"] {
  const { labels, annotations, ownerReferences } = withCladdingAnnotations(object).metadata;
  return { ...bareMetadata(object), labels, annotations, ownerReferences };
}

/** Keeps the Environment's labels and annotations, because its pods are given them. */
export function transformEnvironment(
  env: Stored<Environment>,
  writers: ManagedFieldsEntry[],
): Stored<Environment> {
  const { labels, annotations } = env.metadata;
  const { builder: _, ...spec } = env.spec;
  const metadata = { ...bareMetadata(env), labels, annotations };
  const kept = { metadata, spec, status: env.status, ignored: ignoredInEnvironment(env) };
  return keepLastUpdateManager<Environment>(kept, writers);
}

/**
 * Keeps each Secret that the pod's containers receive as a volume, even if the pod spec uses it for
 * variables.
 */
export function transformFunctionPod(pod: FunctionPod): FunctionPod {
  const { spec = { containers: [] }, ...rest } = withCladdingAnnotations(transformPod(pod));
  const volumes = mountedSecrets(pod).map((name) => ({ name, secret: { secretName: name } }));
  const { terminationGracePeriodSeconds } = pod.spec ?? {};
  const kept = {
    ...rest,
    spec: { ...spec, volumes, terminationGracePeriodSeconds },
    requests: requestsOf(pod),
  };
  return kept;
}

/** Returns the cores and the bytes of memory that a pod's containers request. The transform keeps only these sums. */
export function requestsOf(pod: FunctionPod & { requests?: { cpu: number; memory: number } }) {
  const sum = (name: string) =>
    sumOf(
      pod.spec?.containers ?? [],
      ({ resources }) => parseQuantity(resources?.requests?.[name] ?? "0") ?? 0,
    );
  return pod.requests ?? { cpu: sum("cpu"), memory: sum("memory") };
}

/** Keeps only the identity and version of a Secret or a ConfigMap. */
export function transformToVersion(object: Stored) {
  const { name, namespace, uid, resourceVersion } = object.metadata;
  const clearedAt = clearedAtOf(object);
  const annotations = clearedAt ? { [Annotation.clearedAt]: clearedAt } : undefined;
  return { metadata: { name, namespace, uid, resourceVersion, annotations } };
}
