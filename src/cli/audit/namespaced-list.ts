/** Lists objects in a way that distinguishes an empty namespace from one that the user may not read. */

import { groupBy } from "../../base/data.ts";
import { createLimiter } from "../../base/limiter.ts";
import { ignoreStatus, type KubeClient, type Scope } from "../../kube/client.ts";
import { namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";

/** Returns the objects of one kind in a namespace, or `undefined` if they could not be read. */
export type NamespacedList<T extends KubeObject> = (namespace: string) => Stored<T>[] | undefined;

export interface ListOptions<T extends KubeObject> extends Scope {
  transform?: (object: Stored<T>) => Stored<T>;
}

/** Maps over items eight at a time, because there may be a thousand tenants. */
export function mapLimited<T, R>(items: T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const limiter = createLimiter(8);
  return Promise.all(items.map((item) => limiter(() => work(item))));
}

/** Lists objects, or returns `undefined` if the user may not list them. */
export async function listIfAllowed<T extends KubeObject>(
  kube: KubeClient,
  kind: Kind<T>,
  { transform = (object) => object, ...scope }: ListOptions<T> = {},
): Promise<Stored<T>[] | undefined> {
  const transformObject = (object: Stored<T>) =>
    transform({ ...object, metadata: { ...object.metadata, managedFields: undefined } });
  return (await kube.list(kind, scope, { transform: transformObject }).catch(ignoreStatus(403)))?.items;
}

export function groupByNamespace<T extends KubeObject>(objects: Stored<T>[]): NamespacedList<T> {
  const byNamespace = groupBy(objects, namespaceOf);
  return (namespace) => byNamespace.get(namespace) ?? [];
}

/**
 * Lists a kind in the given namespaces. With `clusterWide`, it first tries a single list of all namespaces.
 */
export async function listInNamespaces<T extends KubeObject>(
  kube: KubeClient,
  kind: Kind<T>,
  { namespaces, clusterWide }: { namespaces: string[]; clusterWide: boolean },
  options: ListOptions<T> = {},
): Promise<NamespacedList<T>> {
  const all = clusterWide && (await listIfAllowed(kube, kind, options));
  if (all) return groupByNamespace(all);
  const lists = await mapLimited(
    namespaces,
    async (namespace) => [namespace, await listIfAllowed(kube, kind, { ...options, namespace })] as const,
  );
  const byNamespace = new Map(lists);
  return (namespace) => byNamespace.get(namespace);
}
