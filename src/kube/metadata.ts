/** Names and edits the parts of an object's metadata that are the same for every kind. */

import type { KubeClient } from "./client.ts";
import { refOf, type Kind, type KubeObject, type Stored } from "./objects.ts";

/** The annotation in which `kubectl apply` keeps a copy of the whole object, with a Secret's data. */
export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

export function hasFinalizer({ metadata }: KubeObject, finalizer: string): boolean {
  return metadata?.finalizers?.includes(finalizer) ?? false;
}

/**
 * Adds or removes a finalizer, and returns the object as it is afterwards. It writes only if that changes the object.
 * The patch replaces the whole list, so it fails with 409 if `object` is out of date.
 */
export async function setFinalizer<T extends KubeObject>(
  { kube, kind, signal }: { kube: Pick<KubeClient, "patch">; kind: Kind<T>; signal?: AbortSignal },
  object: Stored<T>,
  finalizer: string,
  isWanted: boolean,
): Promise<Stored<T>> {
  if (hasFinalizer(object, finalizer) === isWanted) return object;
  const { finalizers: present = [], resourceVersion } = object.metadata;
  const finalizers = isWanted ? [...present, finalizer] : present.filter((name) => name !== finalizer);
  return kube.patch(kind, refOf(object), { metadata: { finalizers, resourceVersion } }, { signal });
}
