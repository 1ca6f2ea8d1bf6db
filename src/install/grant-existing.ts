/**
 * Writes the grants of `required-grants.ts` and the namespace labels for existing tenants, before an
 * upgrade's rollout.
 */

import {
  FissionTenants,
  HttpTriggers,
  QueueTriggers,
  TENANT_KINDS,
  type HttpTrigger,
  type QueueTrigger,
} from "../api/kinds.ts";
import type { Ledger } from "../api/ledger.ts";
import { Label, UPGRADE_GRANTS } from "../api/names.ts";
import { measure, type Measured } from "../api/object-use.ts";
import type { GroupEntry } from "../api/ledger-records.ts";
import { budgetOf, type Amounts, type TenantDefaults } from "../api/tenants.ts";
import { groupBy, isRecord, parseJson } from "../base/data.ts";
import { createLimiter } from "../base/limiter.ts";
import { ConfigMaps, manifest } from "../kube/kinds.ts";
import { listOnce } from "../kube/reflector.ts";
import { isDeleting, namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../kube/objects.ts";
import { describeRequiredGrants, requiredGrantsFor, type RequiredGrants } from "./required-grants.ts";
import { listActiveTenants, ensureNamespaceMetadata, type Installer } from "./seed-tenants.ts";

export interface InstallSettings {
  isStatic: boolean;
  defaults: TenantDefaults;
}

export interface UpgradeDeps {
  controlPlane: string;
  from: InstallSettings;
  to: InstallSettings;
  /** Returns whether the installed version serves the tenant. */
  wasServed: (tenant: string) => boolean;
  /** Returns the tenant's usage, as far as the running components report it. */
  useOf: (tenant: string) => Promise<Amounts>;
  groups: Pick<Ledger<Record<string, GroupEntry>>, "read">;
}

/**
 * Returns whether components with these environment variables are from a version that has no `spec.allow`.
 */
export function predatesGrants(running: NodeJS.ProcessEnv): boolean {
  return !("CLADDING_DEFAULT_ALLOW" in running);
}

/**
 * Patches each served FissionTenant with the grants that it needs, and returns a line about each. It also
 * writes the grants to a ConfigMap, which the components read in static mode.
 */
export async function grantExisting(installer: Installer, upgrade: UpgradeDeps): Promise<string[]> {
  const { kube, signal } = installer;
  const byNamespace = async <T extends KubeObject>(
    kinds: Kind<T>[],
    transform?: (object: Stored<T>) => Stored<T>,
  ) => {
    const lists = [];
    for (const kind of kinds) lists.push((await listOnce({ kube, kind, transform }, signal)).items);
    return groupBy(lists.flat(), namespaceOf);
  };
  const routes = await byNamespace<HttpTrigger>([HttpTriggers]);
  const queues = await byNamespace<QueueTrigger>([QueueTriggers]);
  const objects = await byNamespace<Measured>(TENANT_KINDS, measure);

  const ref = { namespace: upgrade.controlPlane, name: UPGRADE_GRANTS };
  // These are the grants of an earlier attempt at the upgrade, which failed later.
  const previous = parseJson((await kube.get(ConfigMaps, ref, { signal }))?.data?.grants ?? "");
  const grants = new Map(
    Object.entries(isRecord(previous) ? (previous as Record<string, RequiredGrants>) : {}),
  );

  const limiter = createLimiter(16);
  const tenants = (await servedTenants(installer)).filter(({ spec }) => upgrade.wasServed(spec.namespace));
  const grantTo = async (tenant: (typeof tenants)[number]) => {
    const name = tenant.spec.namespace;
    const limits = ({ isStatic, defaults }: InstallSettings) =>
      budgetOf(isStatic ? {} : tenant.spec, defaults);
    const tenantObjects = objects.get(name) ?? [];
    const objectBytes = tenantObjects.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    const { allow, budget } = requiredGrantsFor({
      routes: routes.get(name) ?? [],
      queues: queues.get(name) ?? [],
      groups: upgrade.groups.read(name) ?? {},
      use: { ...(await upgrade.useOf(name)), objects: tenantObjects.length, objectBytes },
      before: limits(upgrade.from),
      after: limits(upgrade.to),
    });
    await kube.patch(FissionTenants, refOf(tenant), { spec: { allow, budget } }, { signal });
    grants.set(name, { allow, budget: { ...grants.get(name)?.budget, ...budget } });
  };
  await Promise.all(tenants.map((tenant) => limiter(() => grantTo(tenant))));

  const lines = [...grants].map(([name, grant]) => describeRequiredGrants(name, grant)).sort();
  const data = { grants: JSON.stringify(Object.fromEntries(grants)), summary: lines.join("\n") };
  await kube.apply(manifest(ConfigMaps, { metadata: ref, data }), { signal });
  return lines;
}

/**
 * Labels the namespaces of provisioned tenants when `tenancy.requireNamespaceLabel` is turned on. Without the
 * label, the tenant controller could not repair their RoleBindings.
 */
export async function labelExisting(installer: Installer): Promise<void> {
  for (const { spec, status } of await servedTenants(installer)) {
    if (status?.functionNamespace)
      await ensureNamespaceMetadata({ ...installer, createNamespaces: false }, spec.namespace, {
        labels: { [Label.enabled]: "true" },
      });
  }
}

async function servedTenants(installer: Installer) {
  return [...(await listActiveTenants(installer)).values()].filter((tenant) => !isDeleting(tenant));
}
