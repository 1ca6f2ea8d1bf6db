/** Creates or changes a FissionTenant, labels its namespaces, and waits for the tenant controller. */

import { grantsIn } from "../../../api/grants.ts";
import type { Identity } from "../../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../../api/kinds.ts";
import { Annotation, Label } from "../../../api/names.ts";
import {
  activeTenantAmong,
  isReservedNamespace,
  workloadNamespacesOf,
  placementLabels,
  type Placement,
  type TenantSpec,
} from "../../../api/tenants.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { findCondition } from "../../../kube/conditions.ts";
import { Namespaces } from "../../../kube/kinds.ts";
import { clusterRef, isDeleting, refOf, type Stored } from "../../../kube/objects.ts";
import { withIdentities } from "./identities.ts";
import { findControlPlane } from "../../client/discovery.ts";
import type { Connection } from "../../framework/context.ts";
import { requireReady } from "../../resources/wait.ts";
import { allTenants } from "../../resources/tenants.ts";

/** Waits until no FissionTenant of the namespace is being deleted, and returns those of all namespaces. */
export async function waitForTenantDeletion({
  kube,
  namespace,
}: Connection): Promise<Stored<FissionTenant>[]> {
  const read = async () => {
    const all = await allTenants(kube);
    return !all.some((each) => each.spec.namespace === namespace && isDeleting(each)) && all;
  };
  const tenants = await poll(read, { timeoutMs: 11 * MINUTE, everyMs: 200 });
  if (tenants) return tenants;
  throw new UserError(
    `Tenant ${namespace} is still being disabled. See "clad tenant status -n ${namespace}".`,
  );
}

/** Creates a tenant or changes the given fields, and labels its namespaces. */
export async function saveTenant(
  connection: Connection,
  spec: TenantSpec,
  report: (text: string) => void,
  tenantLabels?: Record<string, string>,
): Promise<Stored<FissionTenant>> {
  const { kube, namespace } = connection;
  const tenants = await waitForTenantDeletion(connection);
  const activeAmong = (all: (Stored<FissionTenant> | undefined)[]) =>
    activeTenantAmong(all.flatMap((each) => (each?.spec.namespace === namespace ? each : [])));
  const before = activeAmong(tenants);
  const whole = { ...before?.spec, ...spec };
  await checkNamespaces(kube, whole, tenants);

  const save = async (dryRun?: "All") => {
    const existing = before ?? activeAmong([await kube.get(FissionTenants, clusterRef(namespace))]);
    // This annotation also asks the controller to restore the settings that the tenant had when it was
    // disabled.
    const requested = { [Annotation.checkRequested]: new Date().toISOString() };
    const metadata = { name: namespace, labels: tenantLabels, annotations: requested };
    if (!existing) return kube.create(FissionTenants, { metadata, spec }, { dryRun });
    const isFromMigration = existing.metadata.annotations?.[Annotation.madeBy] === "flip";
    const annotations = { ...requested, ...(isFromMigration && { [Annotation.madeBy]: null }) };
    return kube.patch(
      FissionTenants,
      refOf(existing),
      { metadata: { labels: tenantLabels, annotations }, spec },
      { dryRun },
    );
  };
  const label = async (name: string, labels: Record<string, string>) => {
    const metadata = { name, labels };
    if (await kube.create(Namespaces, { metadata }).catch(ignoreStatus(409)))
      report(`Namespace "${name}" created`);
    else await kube.patch(Namespaces, clusterRef(name), { metadata });
  };

  // The label alone creates a tenant, so validate the spec with a dry run before setting it.
  await save("All");
  if (before) await grantAgain(connection, before, grantsIn(spec));
  await label(namespace, { [Label.enabled]: "true" });
  for (const workloadNamespace of workloadNamespacesOf(namespace, whole)) {
    for (const { namespace: name, key, value } of placementLabels(namespace, workloadNamespace))
      await label(name, { [key]: value });
  }
  // In cluster mode, the controller may create the FissionTenant first.
  return (await save().catch(ignoreStatus(409))) ?? (await save());
}

/**
 * Transfers grants to the current tenant. A grant that is already in the spec may belong to a former tenant
 * of this name, and giving it again assigns it to the current one.
 */
async function grantAgain(connection: Connection, tenant: FissionTenant, given: string[]): Promise<void> {
  const repeated = grantsIn(tenant.spec).filter((grant) => given.includes(grant));
  if (repeated.length === 0 || findCondition(tenant, "Identified")?.reason === "IdRecorded") return;
  const without = (identity: Identity) =>
    identity.with(({ grants }) => ({ grants: grants?.filter((grant) => !repeated.includes(grant)) }));
  await withIdentities(connection, (identities, signal) =>
    identities.change(connection.namespace, without, signal),
  );
}

/**
 * Waits until a tenant that was just saved is ready. It first waits out conditions about a missing or
 * unlabelled namespace, which describe the state before the save.
 */
export async function waitForTenant(connection: Connection, tenant: Stored<FissionTenant>): Promise<void> {
  const isStatusCurrent = async () => {
    const { reason = "" } =
      findCondition(await connection.kube.get(FissionTenants, refOf(tenant)), "Ready") ?? {};
    return !["NamespaceNotFound", "NamespaceNotLabelled"].includes(reason);
  };
  await poll(isStatusCurrent, { timeoutMs: MINUTE / 4 });
  await requireReady(connection, FissionTenants, tenant);
}

/**
 * Throws if the tenant cannot use one of its namespaces. It runs before any label is set, because a label
 * would affect the namespace's real owner.
 */
async function checkNamespaces(
  kube: KubeClient,
  spec: Placement & { namespace: string },
  tenants: FissionTenant[],
): Promise<void> {
  const controlPlane = await findControlPlane(kube).catch(() => "");
  for (const name of [spec.namespace, ...workloadNamespacesOf(spec.namespace, spec)]) {
    const isTenantNamespace = name === spec.namespace;
    const namespaceError = (cause: string) =>
      new UserError(
        `${name} ${cause}, and cannot ${isTenantNamespace ? "be a tenant" : "run this tenant's pods"}. Use another namespace.`,
      );
    if (isReservedNamespace(name, controlPlane)) throw namespaceError("belongs to Kubernetes or to Cladding");

    const owner = (await kube.get(Namespaces, clusterRef(name)))?.metadata.labels?.[Label.tenant];
    if (owner && owner !== spec.namespace) throw namespaceError(`has the label ${Label.tenant}=${owner}`);
    if (!isTenantNamespace && tenants.some((tenant) => tenant.spec.namespace === name))
      throw namespaceError("is a tenant itself");
  }
}
