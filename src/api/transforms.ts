/**
 * Cache transforms. A tenant can make any object large, so a component caches only the fields that it reads.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { KubeObject, Stored } from "../kube/objects.ts";

type Metadata = Stored["metadata"];

/** Returns an object's metadata without labels, annotations, owners and finalizers. */
export function bareMetadata({ metadata }: Stored): Metadata {
  const { name, namespace, uid, resourceVersion, generation, creationTimestamp, deletionTimestamp } =
    metadata;
  return { name, namespace, uid, resourceVersion, generation, creationTimestamp, deletionTimestamp };
}

export function withBareMetadata<T extends KubeObject>(object: Stored<T>): Stored<T> {
  return { ...object, metadata: bareMetadata(object) };
}

const KEPT_ANNOTATIONS = /^(([\w.-]+\.)?(cladding\.dev|fission\.io)\/|svcHost$)/;

/**
 * Keeps only Cladding's and Fission's annotations. Pods and templates also carry all of their Environment's.
 */
export function withCladdingAnnotations<T extends KubeObject>(object: T): T {
  const kept = Object.entries(object.metadata?.annotations ?? {}).filter(([key]) =>
    KEPT_ANNOTATIONS.test(key),
  );
  return { ...object, metadata: { ...object.metadata, annotations: Object.fromEntries(kept) } };
}

export function transformDeployment(deployment: Stored<Deployment>): Stored<Deployment> {
  const { spec } = deployment;
  return {
    ...withCladdingAnnotations(deployment),
    spec: spec && { ...spec, template: withCladdingAnnotations(spec.template) },
  };
}
