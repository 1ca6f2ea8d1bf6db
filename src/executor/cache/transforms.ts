/** The cache transforms of the executor. They drop the fields that it never reads, which saves memory. */

import type { ManagedFieldsEntry } from "kubernetes-types/meta/v1.js";
import { executorTypeOf } from "../../api/defaults.ts";
import { transformPod, type FunctionPod } from "../../api/function-pods.ts";
import { ignoredInEnvironment, ignoredInFunction } from "../../api/ignored-fields.ts";
import type { Environment, Fn, FunctionAlias, FunctionVersion, Package } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { isLastLoaded, transformPackage } from "../../api/packages.ts";
import { bareMetadata, withCladdingAnnotations } from "../../api/transforms.ts";
import type { Stored } from "../../kube/objects.ts";
import { clearedAtOf, mountedSecrets } from "../pod/loaded-secrets.ts";
import { keepLastUpdateManager } from "../function/status-debounce.ts";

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
export function ignoredOf(transformed: object): string | undefined {
  return (transformed as { ignored?: string }).ignored;
}

export function transformFunction(fn: Stored<Fn>, writers: ManagedFieldsEntry[]): Stored<Fn> {
  const { labels, annotations, finalizers } = fn.metadata;
  const executor = executorTypeOf(fn);
  const isStrict = annotations?.[Annotation.concurrencyEnforcement] === "strict";
  const fromClients = [Annotation.loadRequested, Annotation.updatingSince].map(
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
    spec: specForExecutor(fn.spec),
    status: fn.status,
    ignored: ignoredInFunction(fn),
  };
  return keepLastUpdateManager<Fn>(kept, writers);
}

/** Returns a Function's spec without the fields that its executor type ignores. */
function specForExecutor(full: Fn["spec"]): Fn["spec"] {
  const { tool: _, podspec, resources, InvokeStrategy, ...spec } = full;
  const executor = executorTypeOf({ spec: full });
  const { SpecializationTimeout } = InvokeStrategy?.ExecutionStrategy ?? {};
  return executor === "poolmgr"
    ? { ...spec, InvokeStrategy: { ExecutionStrategy: { SpecializationTimeout } } }
    : { ...spec, InvokeStrategy, resources, podspec: executor === "container" ? podspec : undefined };
}

export function transformVersion(version: Stored<FunctionVersion>): Stored<FunctionVersion> {
  const spec = { ...version.spec, snapshot: specForExecutor(version.spec.snapshot) };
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

export function transformDeployedPackage(pkg: Stored<Package>): Stored<Package> {
  const { environment, deployment } = pkg.spec;
  const metadata = { ...bareMetadata(pkg), ...(isLastLoaded(pkg) && copyMetadata(pkg)) };
  return transformPackage({ metadata, spec: { environment, deployment }, status: pkg.status });
}

function copyMetadata({ metadata: { labels = {}, annotations = {}, ownerReferences } }: Stored<Package>) {
  const kept = [Annotation.entryPoint, Annotation.packageVersion].map((key): [string, string] => [
    key,
    annotations[key]?.slice(0, MAX_METADATA_LENGTH) ?? "",
  ]);
  return {
    labels: { [Label.lastLoadedOf]: labels[Label.lastLoadedOf] ?? "" },
    annotations: Object.fromEntries(kept),
    ownerReferences: ownerReferences?.slice(0, 1),
  };
}

/**
 * Keeps each Secret that the pod's containers receive as a volume, even if the pod spec uses it for
 * variables.
 */
export function transformFunctionPod(pod: FunctionPod): FunctionPod {
  const { spec = { containers: [] }, ...rest } = withCladdingAnnotations(transformPod(pod));
  const volumes = mountedSecrets(pod).map((name) => ({ name, secret: { secretName: name } }));
  const { terminationGracePeriodSeconds } = pod.spec ?? {};
  return { ...rest, spec: { ...spec, volumes, terminationGracePeriodSeconds } };
}

/** Keeps only the identity and version of a Secret or a ConfigMap. */
export function transformToVersion(object: Stored) {
  const { name, namespace, uid, resourceVersion } = object.metadata;
  const clearedAt = clearedAtOf(object);
  const annotations = clearedAt ? { [Annotation.clearedAt]: clearedAt } : undefined;
  return { metadata: { name, namespace, uid, resourceVersion, annotations } };
}
