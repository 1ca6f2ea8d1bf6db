/** Finding and saving tenants, for the `tenant` commands. */
import { grantsIn } from "../../api/grants.ts";
import type { Identity } from "../../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import {
  activeTenantAmong,
  isReservedNamespace,
  workloadNamespacesOf,
  placementLabels,
  type Placement,
  type TenantSpec,
} from "../../api/tenants.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import { withIdentities } from "../commands/tenant/identities.ts";
import { findControlPlane } from "../client/discovery.ts";
import type { Connection, Session } from "../framework/context.ts";
import { requireReady } from "./wait.ts";

/** A tenant is never taken from the kubeconfig's default: that is too easy to hit by accident. */
export function connectToTenant(session: Session): Promise<Connection> {
  if (!session.options.namespace) throw new UserError("Name the tenant's namespace with -n.");
  return session.connect();
}

export async function allTenants(kube: KubeClient): Promise<Stored<FissionTenant>[]> {
  const found = await kube.list(FissionTenants).catch(ignoreStatus(404));
  if (!found) throw new UserError("multi-namespace tenancy not installed; upgrade the chart");
  return found.items;
}

export async function claimsOn({ kube, namespace }: Connection): Promise<Stored<FissionTenant>[]> {
  return (await allTenants(kube)).filter((tenant) => tenant.spec.namespace === namespace);
}

export async function mustBeTenant(connection: Connection): Promise<Stored<FissionTenant>> {
  const { namespace } = connection;
  const tenant = activeTenantAmong(await claimsOn(connection));
  if (tenant) return tenant;
  throw new UserError(
    `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}" to make it one.`,
  );
}

export async function awaitDeparture(connection: Connection): Promise<void> {
  const { namespace } = connection;
  const hasLeft = async () => !(await claimsOn(connection)).some(isDeleting);
  if (await poll(hasLeft, { timeoutMs: 11 * MINUTE, everyMs: 200 })) return;
  throw new UserError(`Tenant ${namespace} is still leaving. See "clad tenant status -n ${namespace}".`);
}

/** Creates a tenant or changes the given fields, and labels its namespaces. */
export async function saveTenant(
  connection: Connection,
  spec: TenantSpec,
  say: (text: string) => void,
): Promise<Stored<FissionTenant>> {
  const { kube, namespace } = connection;
  await awaitDeparture(connection);
  const before = activeTenantAmong(await claimsOn(connection));
  const whole = { ...before?.spec, ...spec };
  await checkNamespaces(kube, whole);

  const save = async (dryRun?: "All") => {
    const existing = activeTenantAmong(await claimsOn(connection));
    // It also asks for the settings that the tenant had when it was disabled.
    const requested = { [Annotation.checkRequested]: new Date().toISOString() };
    if (!existing)
      return kube.create(
        FissionTenants,
        { metadata: { name: namespace, annotations: requested }, spec },
        { dryRun },
      );
    const wasHeld = existing.metadata.annotations?.[Annotation.madeBy] === "flip";
    const annotations = { ...requested, ...(wasHeld && { [Annotation.madeBy]: null }) };
    return kube.patch(FissionTenants, refOf(existing), { metadata: { annotations }, spec }, { dryRun });
  };
  const label = async (name: string, labels: Record<string, string>) => {
    const metadata = { name, labels };
    if (await kube.create(Namespaces, { metadata }).catch(ignoreStatus(409)))
      say(`Namespace "${name}" created`);
    else await kube.patch(Namespaces, clusterRef(name), { metadata });
  };

  // The label alone makes a tenant, so it is not set for a spec that would be refused.
  await save("All");
  if (before) await grantAgain(connection, before, grantsIn(spec));
  await label(namespace, { [Label.enabled]: "true" });
  for (const away of workloadNamespacesOf(namespace, whole)) {
    for (const { namespace: name, key, value } of placementLabels(namespace, away))
      await label(name, { [key]: value });
  }
  // In cluster mode the controller may get there first.
  return (await save().catch(ignoreStatus(409))) ?? (await save());
}

/** A grant that is in the spec already may be an earlier tenant's. To give it once more is to give it to this one. */
async function grantAgain(connection: Connection, tenant: FissionTenant, given: string[]): Promise<void> {
  const repeated = grantsIn(tenant.spec).filter((grant) => given.includes(grant));
  if (repeated.length === 0 || findCondition(tenant, "Identified")?.reason === "IdRecorded") return;
  const without = (identity: Identity) =>
    identity.with(({ grants }) => ({ grants: grants?.filter((grant) => !repeated.includes(grant)) }));
  await withIdentities(connection, (identities, signal) =>
    identities.change(connection.namespace, without, signal),
  );
}

/** Waits until a tenant that has just been saved is ready. What its status said of its namespace before is over. */
export async function awaitTenant(connection: Connection, tenant: Stored<FissionTenant>): Promise<void> {
  const isNews = async () => {
    const { reason = "" } =
      findCondition(await connection.kube.get(FissionTenants, refOf(tenant)), "Ready") ?? {};
    return !["NamespaceNotFound", "NamespaceNotLabelled"].includes(reason);
  };
  await poll(isNews, { timeoutMs: MINUTE / 4 });
  await requireReady(connection, FissionTenants, tenant);
}

/** Before anything is labelled, since a label on someone else's namespace would disturb them. */
async function checkNamespaces(kube: KubeClient, spec: Placement & { namespace: string }): Promise<void> {
  const controlPlane = await findControlPlane(kube).catch(() => "");
  const tenants = await allTenants(kube);
  for (const name of [spec.namespace, ...workloadNamespacesOf(spec.namespace, spec)]) {
    const isHome = name === spec.namespace;
    const refuse = (cause: string) =>
      new UserError(
        `${name} ${cause}, and cannot ${isHome ? "be a tenant" : "run this tenant's pods"}. Use another namespace.`,
      );
    if (isReservedNamespace(name, controlPlane)) throw refuse("belongs to Kubernetes or to Cladding");

    const owner = (await kube.get(Namespaces, clusterRef(name)))?.metadata.labels?.[Label.tenant];
    if (owner && owner !== spec.namespace) throw refuse(`has the label ${Label.tenant}=${owner}`);
    if (!isHome && tenants.some((tenant) => tenant.spec.namespace === name))
      throw refuse("is a tenant itself");
  }
}
