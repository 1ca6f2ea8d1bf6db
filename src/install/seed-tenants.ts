import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import type { Ledger } from "../api/ledger.ts";
import { Annotation, Label } from "../api/names.ts";
import type { TenantRecord } from "../api/ledger-records.ts";
import { activeTenantAmong, workloadNamespacesOf, placementLabels, type Placement } from "../api/tenants.ts";
import { containsFields } from "../base/data.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { Namespaces } from "../kube/kinds.ts";
import { clusterRef, refOf, type Stored } from "../kube/objects.ts";

export interface Installer {
  kube: KubeClient;
  signal: AbortSignal;
  /** Whether a namespace that is missing may be created. */
  createNamespaces: boolean;
}

/** What static mode serves, and what dynamic mode starts from. */
export interface Listing {
  namespaces: string[];
  /** Of the tenant `default` alone. */
  placement: Placement;
}

/** Gives a namespace these labels and annotations. It writes nothing if they are there. */
export async function markNamespace(
  { kube, signal, createNamespaces }: Installer,
  name: string,
  marks: object = {},
) {
  const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
  if (namespace && !containsFields(namespace.metadata, marks))
    await kube.patch(Namespaces, clusterRef(name), { metadata: marks }, { signal });
  if (!namespace && createNamespaces)
    await kube.create(Namespaces, { metadata: { name, ...marks } }, { signal }).catch(ignoreStatus(409));
}

export async function tenantsByNamespace({
  kube,
  signal,
}: Installer): Promise<(namespace: string) => Stored<FissionTenant> | undefined> {
  const { items } = await kube.list(FissionTenants, {}, { signal });
  return (namespace) => activeTenantAmong(items.filter(({ spec }) => spec.namespace === namespace));
}

export function placementIn({ placement }: Listing, namespace: string): Placement {
  return namespace === "default"
    ? Object.fromEntries(Object.entries(placement).filter(([, name]) => name))
    : {};
}

/** Creates a tenant, or gives an existing one the placement. Its namespaces get the labels that an administrator would set. */
export async function declareTenant(
  installer: Installer,
  namespace: string,
  {
    existing,
    placement,
    madeBy,
  }: { existing: Stored<FissionTenant> | undefined; placement: Placement; madeBy: "helm" | "flip" },
): Promise<void> {
  const { kube, signal } = installer;
  if (!existing) {
    const metadata = { name: namespace, annotations: { [Annotation.madeBy]: madeBy } };
    await kube.create(FissionTenants, { metadata, spec: { namespace, ...placement } }, { signal });
  } else if (!containsFields(existing.spec, placement)) {
    await kube.patch(FissionTenants, refOf(existing), { spec: placement }, { signal });
  }
  for (const away of workloadNamespacesOf(namespace, placement)) {
    for (const { namespace: name, key, value } of placementLabels(namespace, away))
      await markNamespace(installer, name, { labels: { [key]: value } });
  }
  // Last, so that a run which was cut off is repeated.
  await markNamespace(installer, namespace, {
    labels: { [Label.enabled]: "true" },
    annotations: { [Annotation.seeded]: "true" },
  });
}

/**
 * Gives each listed namespace a FissionTenant. In static mode the list decides, so that is done `always`.
 * Otherwise it is done once, and never for a tenant that has been offboarded.
 */
export async function seedTenants(
  installer: Installer,
  listing: Listing,
  { always, records }: { always: boolean; records: Pick<Ledger<TenantRecord>, "read"> },
): Promise<string[]> {
  const { kube, signal } = installer;
  const tenantOf = await tenantsByNamespace(installer);
  const seeded = [];
  for (const name of listing.namespaces) {
    const { labels, annotations } =
      (await kube.get(Namespaces, clusterRef(name), { signal }))?.metadata ?? {};
    const isSettled =
      annotations?.[Annotation.seeded] ??
      records.read(name)?.offboarded ??
      labels?.[Label.enabled] === "false";
    if (isSettled && !always) continue;
    await declareTenant(installer, name, {
      existing: tenantOf(name),
      placement: placementIn(listing, name),
      madeBy: "helm",
    });
    seeded.push(name);
  }
  return seeded;
}
