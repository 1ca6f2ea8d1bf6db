/** Lists the pods that run a tenant's functions and builds, and the Deployments and ReplicaSets that create them. */

import { WORKLOAD_SELECTORS } from "../api/fission-compat.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Kind, KubeObject, Stored } from "../kube/objects.ts";

export interface ListWorkloadsOptions {
  /** Label selectors to list as well as those of function and builder pods. */
  extraSelectors?: string[];
  metadataOnly?: boolean;
  signal?: AbortSignal;
}

/**
 * Returns the workloads of one kind that Cladding or Fission has created in these namespaces. It reads from the API
 * server and not from a cache. It throws if any list fails, so that a partial list is never taken for the whole.
 */
export async function listWorkloadsOfKind<T extends KubeObject>(
  kube: Pick<KubeClient, "list">,
  kind: Kind<T>,
  namespaces: string[],
  { extraSelectors = [], metadataOnly, signal }: ListWorkloadsOptions = {},
): Promise<Stored<T>[]> {
  const selectors = [...WORKLOAD_SELECTORS, ...extraSelectors];
  const scopes = namespaces.flatMap((namespace) =>
    selectors.map((labelSelector) => ({ namespace, labelSelector, metadataOnly })),
  );
  const lists = await Promise.all(scopes.map((scope) => kube.list(kind, scope, { signal })));
  // An object can match more than one selector.
  const byUid = new Map(lists.flatMap(({ items }) => items).map((object) => [object.metadata.uid, object]));
  return [...byUid.values()];
}
