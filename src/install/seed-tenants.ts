/** Creates the FissionTenants and namespace labels for the namespaces that the chart's values list. */

import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import type { Ledger } from "../api/ledger.ts";
import { Annotation, Label } from "../api/names.ts";
import type { TenantRecord } from "../api/ledger-records.ts";
import { activeTenantAmong, workloadNamespacesOf, placementLabels, type Placement } from "../api/tenants.ts";
import { containsFields, groupBy } from "../base/data.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { Namespaces } from "../kube/kinds.ts";
import { clusterRef, refOf, type Stored } from "../kube/objects.ts";

export interface Installer {
  kube: KubeClient;
  signal: AbortSignal;
  /** Whether a missing namespace may be created. */
  createNamespaces: boolean;
}

/**
 * The tenants in the chart's values. Static mode serves exactly these, and the other modes start with them.
 */
export interface ListedTenants {
  namespaces: string[];
  /** The workload namespaces of the tenant `default`. No other listed tenant can have any. */
  placement: Placement;
}

/** Sets labels and annotations on a namespace. It writes nothing if they are already set. */
export async function ensureNamespaceMetadata(
  { kube, signal, createNamespaces }: Installer,
  name: string,
  metadata: object = {},
) {
  const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
  if (namespace && !containsFields(namespace.metadata, metadata))
    await kube.patch(Namespaces, clusterRef(name), { metadata }, { signal });
  if (!namespace && createNamespaces)
    await kube.create(Namespaces, { metadata: { name, ...metadata } }, { signal }).catch(ignoreStatus(409));
}

/** Lists the FissionTenants, and returns the active one for each namespace. */
export async function listActiveTenants({ kube, signal }: Installer) {
  const { items } = await kube.list(FissionTenants, {}, { signal });
  const groups = [...groupBy(items, ({ spec }) => spec.namespace).values()];
  const active = groups.flatMap((candidates) => activeTenantAmong(candidates) ?? []);
  return new Map(active.map((tenant) => [tenant.spec.namespace, tenant]));
}

/** Returns the placement fields that the chart's values set for a namespace. */
export function placementIn({ placement }: ListedTenants, namespace: string): Placement {
  return namespace === "default"
    ? Object.fromEntries(Object.entries(placement).filter(([, name]) => name))
    : {};
}

/** Creates a FissionTenant, or sets the placement of an existing one, and labels its namespaces. */
export async function ensureTenant(
  installer: Installer,
  namespace: string,
  placement: Placement,
  madeBy: "helm" | "flip",
  existing?: Stored<FissionTenant>,
): Promise<void> {
  const { kube, signal } = installer;
  if (!existing) {
    const metadata = { name: namespace, annotations: { [Annotation.madeBy]: madeBy } };
    await kube.create(FissionTenants, { metadata, spec: { namespace, ...placement } }, { signal });
  } else if (!containsFields(existing.spec, placement)) {
    await kube.patch(FissionTenants, refOf(existing), { spec: placement }, { signal });
  }
  for (const workloadNamespace of workloadNamespacesOf(namespace, placement)) {
    for (const { namespace: name, key, value } of placementLabels(namespace, workloadNamespace))
      await ensureNamespaceMetadata(installer, name, { labels: { [key]: value } });
  }
  // This comes last, so that a run that was interrupted is repeated.
  await ensureNamespaceMetadata(installer, namespace, {
    labels: { [Label.enabled]: "true" },
    annotations: { [Annotation.seeded]: "true" },
  });
}

/**
 * Creates a FissionTenant for each listed namespace, and returns those namespaces. Static mode sets `always`,
 * because there the list decides. Otherwise a namespace is seeded only once, and never after it was
 * offboarded.
 */
export async function seedTenants(
  installer: Installer,
  listing: ListedTenants,
  { always, records }: { always: boolean; records: Pick<Ledger<TenantRecord>, "read"> },
): Promise<string[]> {
  const { kube, signal } = installer;
  const tenants = await listActiveTenants(installer);
  const seeded = [];
  for (const name of listing.namespaces) {
    const { labels, annotations } =
      (await kube.get(Namespaces, clusterRef(name), { signal }))?.metadata ?? {};
    const isSeededOrDisabled =
      annotations?.[Annotation.seeded] ??
      records.read(name)?.offboarded ??
      labels?.[Label.enabled] === "false";
    if (isSeededOrDisabled && !always) continue;
    await ensureTenant(installer, name, placementIn(listing, name), "helm", tenants.get(name));
    seeded.push(name);
  }
  return seeded;
}
