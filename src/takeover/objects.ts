/** Lists, deletes and names objects of any kind, for the steps of a takeover. */

import { Label } from "../api/names.ts";
import { ignoreStatus, type KubeClient, type Scope } from "../kube/client.ts";
import { keyOf, refOf, type Kind, type KubeObject, type Stored } from "../kube/objects.ts";

/** A client, and the namespace in which Fission's and Cladding's components run. */
export interface ControlPlaneAccess {
  kube: KubeClient;
  controlPlane: string;
}

/** The label that tells the pods of Cladding's components from Fission's, which have the same names. */
export const CLADDING_POD_LABELS = { [Label.name]: "cladding" };

export function isCladdingComponent({ metadata }: KubeObject): boolean {
  return metadata?.labels?.[Label.name] === CLADDING_POD_LABELS[Label.name];
}

/** Lists the objects of a kind. It returns none if the cluster does not have the kind. */
export async function listAll<T extends KubeObject>(
  kube: KubeClient,
  kind: Kind<T>,
  scope: Scope = {},
): Promise<Stored<T>[]> {
  return (await kube.list(kind, scope).catch(ignoreStatus(404)))?.items ?? [];
}

/** Deletes the objects one by one, and skips any that has been replaced by another of the same name. */
export async function deleteAll(
  kube: KubeClient,
  kind: Kind,
  objects: Stored[],
  onDeleted?: (object: Stored) => void,
): Promise<void> {
  for (const object of objects)
    if (await kube.delete(kind, refOf(object), { uid: object.metadata.uid })) onDeleted?.(object);
}

/** Returns "Kind namespace/name", or "Kind name" for a cluster-scoped object. */
export function describeObject(kind: string, object: KubeObject): string {
  return `${kind} ${keyOf(refOf(object)).replace(/^\//, "")}`;
}
