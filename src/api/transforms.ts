/** For caches: a tenant can make any object large, so a component keeps only the fields that it reads. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { KubeObject, Stored } from "../kube/objects.ts";

type Metadata = Stored["metadata"];

/** Without labels, annotations, owners and finalizers. */
export function bareMetadata({ metadata }: Stored): Metadata {
  const { name, namespace, uid, resourceVersion, generation, creationTimestamp, deletionTimestamp } =
    metadata;
  return { name, namespace, uid, resourceVersion, generation, creationTimestamp, deletionTimestamp };
}

export function withBareMetadata<T extends KubeObject>(object: Stored<T>): Stored<T> {
  return { ...object, metadata: bareMetadata(object) };
}

const OURS = /^(([\w.-]+\.)?(cladding\.dev|fission\.io)\/|svcHost$)/;

/** Drops the annotations that are neither ours nor Fission's. Pods and templates have all of their Environment's. */
export function withCladdingAnnotations<T extends KubeObject>(object: T): T {
  const kept = Object.entries(object.metadata?.annotations ?? {}).filter(([key]) => OURS.test(key));
  return { ...object, metadata: { ...object.metadata, annotations: Object.fromEntries(kept) } };
}

export function transformDeployment(deployment: Stored<Deployment>): Stored<Deployment> {
  const { spec } = deployment;
  return {
    ...withCladdingAnnotations(deployment),
    spec: spec && { ...spec, template: withCladdingAnnotations(spec.template) },
  };
}
