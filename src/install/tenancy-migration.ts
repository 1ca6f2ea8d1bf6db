/**
 * Migrates from static mode, in which the chart's values list the tenants, to a mode in which FissionTenants
 * do.
 */

import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import type { TenancyMigrationRecord } from "../api/ledger-records.ts";
import { Annotation, type Component } from "../api/names.ts";
import { routeClaimsOf } from "../api/tenants.ts";
import { Deployments } from "../kube/kinds.ts";
import { isDeleting } from "../kube/objects.ts";
import {
  ensureTenant,
  placementIn,
  listActiveTenants,
  type Installer,
  type ListedTenants,
} from "./seed-tenants.ts";

/**
 * Returns the environment variables of a deployed component of Cladding or Fission, or `undefined` if there
 * is none.
 */
export async function deployedEnvOf(
  { kube, signal }: Pick<Installer, "kube" | "signal">,
  namespace: string,
  name: Component = "executor",
): Promise<NodeJS.ProcessEnv | undefined> {
  const deployment = await kube.get(Deployments, { namespace, name }, { signal });
  const variables = deployment?.spec?.template.spec?.containers[0]?.env;
  return variables && Object.fromEntries(variables.map(({ name, value }) => [name, value]));
}

/**
 * Creates a FissionTenant for each served namespace that has none, and returns what the migration will
 * change. It runs before any component is rolled out, so that no component ever drops a namespace that was
 * served.
 */
export async function migrateFromStaticMode(
  installer: Installer,
  served: ListedTenants,
  to: string,
): Promise<TenancyMigrationRecord> {
  const tenants = await listActiveTenants(installer);
  for (const name of served.namespaces.filter((each) => !tenants.has(each)))
    await ensureTenant(installer, name, placementIn(served, name), "flip");

  const { items } = await installer.kube.list(FissionTenants, {}, { signal: installer.signal });
  const isHeld = ({ metadata }: FissionTenant) => metadata?.annotations?.[Annotation.madeBy] === "flip";
  return {
    at: new Date().toISOString(),
    from: "static",
    to,
    held: items.filter(isHeld).map(({ spec }) => spec.namespace),
    differences: items.flatMap((tenant) => differences(tenant, served, isHeld(tenant))),
  };
}

/** Returns a sentence for each thing that changes for the tenant once its FissionTenant is in effect. */
function differences(tenant: FissionTenant, served: ListedTenants, held: boolean): string[] {
  const { namespace: name, functionNamespace, suspended, budget = {} } = tenant.spec;
  if (held)
    return [
      `${name} had no FissionTenant. Cladding created one so that it is still served. Run "clad tenant enable" or "clad tenant disable" for it.`,
    ];
  if (!served.namespaces.includes(name))
    return isDeleting(tenant)
      ? []
      : [`${name} was not served before, but is served now because it has a FissionTenant.`];

  const [from, to] = [placementIn(served, name).functionNamespace || name, functionNamespace || name];
  return [
    ...(from === to ? [] : [`The function pods of ${name} move from ${from} to ${to}.`]),
    ...(suspended ? [`${name} stops serving requests, because its FissionTenant is suspended.`] : []),
    ...(Object.keys(budget).length > 0 ? [`The budget of ${name} now applies.`] : []),
    ...(routeClaimsOf(tenant.spec).length > 0
      ? [`Other tenants lose their routes on the hosts and paths that ${name} owns.`]
      : []),
  ];
}
