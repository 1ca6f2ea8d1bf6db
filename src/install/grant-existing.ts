/** Gives the tenants of an older install the grants and labels that they need, before any component rolls. */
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
import { budgetOf, activeTenantAmong, type Amounts, type TenantDefaults } from "../api/tenants.ts";
import { groupBy, isRecord, parseJson } from "../base/data.ts";
import { createLimiter } from "../base/limiter.ts";
import { ConfigMaps, manifest } from "../kube/kinds.ts";
import { listOnce } from "../kube/reflector.ts";
import { isDeleting, namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../kube/objects.ts";
import { describeGrant, grantFor, type Grant } from "./required-grants.ts";
import { markNamespace, type Installer } from "./seed-tenants.ts";

export interface Settings {
  isStatic: boolean;
  defaults: TenantDefaults;
}

export interface Upgrade {
  controlPlane: string;
  from: Settings;
  to: Settings;
  /** Whether the older install serves the tenant. */
  wasServed: (tenant: string) => boolean;
  /** As far as the running components say. */
  useOf: (tenant: string) => Promise<Amounts>;
  groups: Pick<Ledger<Record<string, GroupEntry>>, "read">;
}

/** Whether the components that run with these variables know of no grants. */
export function predatesGrants(running: NodeJS.ProcessEnv): boolean {
  return !("CLADDING_DEFAULT_ALLOW" in running);
}

/** Gives a sentence for each tenant. Components in static mode read the grants from the ConfigMap. */
export async function grantExisting(installer: Installer, upgrade: Upgrade): Promise<string[]> {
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
  // Of an attempt that has failed since.
  const earlier = parseJson((await kube.get(ConfigMaps, ref, { signal }))?.data?.grants ?? "");
  const grants = new Map(Object.entries(isRecord(earlier) ? (earlier as Record<string, Grant>) : {}));

  const limiter = createLimiter(16);
  const tenants = (await servedTenants(installer)).filter(({ spec }) => upgrade.wasServed(spec.namespace));
  const grantTo = async (tenant: (typeof tenants)[number]) => {
    const name = tenant.spec.namespace;
    const limits = ({ isStatic, defaults }: Settings) => budgetOf(isStatic ? {} : tenant.spec, defaults);
    const own = objects.get(name) ?? [];
    const objectBytes = own.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    const { allow, budget } = grantFor({
      routes: routes.get(name) ?? [],
      queues: queues.get(name) ?? [],
      groups: upgrade.groups.read(name) ?? {},
      use: { ...(await upgrade.useOf(name)), objects: own.length, objectBytes },
      before: limits(upgrade.from),
      after: limits(upgrade.to),
    });
    await kube.patch(FissionTenants, refOf(tenant), { spec: { allow, budget } }, { signal });
    grants.set(name, { allow, budget: { ...grants.get(name)?.budget, ...budget } });
  };
  await Promise.all(tenants.map((tenant) => limiter(() => grantTo(tenant))));

  const sentences = [...grants].map(([name, grant]) => describeGrant(name, grant)).sort();
  const data = { grants: JSON.stringify(Object.fromEntries(grants)), summary: sentences.join("\n") };
  await kube.apply(manifest(ConfigMaps, { metadata: ref, data }), { signal });
  return sentences;
}

/** For when `tenancy.requireNamespaceLabel` is turned on. Without the label, a tenant's bindings cannot be repaired. */
export async function labelExisting(installer: Installer): Promise<void> {
  for (const { spec, status } of await servedTenants(installer)) {
    if (status?.functionNamespace)
      await markNamespace({ ...installer, createNamespaces: false }, spec.namespace, {
        labels: { [Label.enabled]: "true" },
      });
  }
}

async function servedTenants({ kube, signal }: Installer) {
  const { items } = await kube.list(FissionTenants, {}, { signal });
  return [...groupBy(items, ({ spec }) => spec.namespace).values()]
    .flatMap((claims) => activeTenantAmong(claims) ?? [])
    .filter((tenant) => !isDeleting(tenant));
}
