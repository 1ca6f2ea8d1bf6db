import { withoutGrants } from "../api/grants.ts";
import { Identities } from "../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import {
  allowedOf,
  budgetOf,
  activeTenantAmong,
  isReservedNamespace,
  workloadNamespacesOf,
  routeClaimsOf,
  type Allowed,
  type Amounts,
  type Placement,
  type RouteClaim,
  type TenantDefaults,
} from "../api/tenants.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { hasStatus, type KubeClient } from "../kube/client.ts";
import { findCondition } from "../kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../kube/informer.ts";
import type { ListWatchOptions } from "../kube/reflector.ts";
import { isDeleting, type Kind, type KubeObject, type Ref } from "../kube/objects.ts";
import { ClusterWideInformer } from "../kube/cluster-wide-informer.ts";
import { WatchHealth } from "./watch-health.ts";

export type TenantPhase =
  /** Served, but its rights and keys are not in place yet: no pod may be created. */
  | "joining"
  | "active"
  /** It keeps its routes, rights and keys, but has no pods and answers no request. */
  | "suspended"
  /** Its routes are withdrawn and its pods drain. Our rights there last until they are gone. */
  | "leaving";

export interface Tenant {
  phase: TenantPhase;
  budget: Amounts;
  allow: Allowed;
  routes: RouteClaim[];
  /** Other tenants whose archives it may read. */
  archivesOf?: string[];
  /** What its keys derive from. It changes when the namespace turns out to be another tenant. */
  keyScope?: string;
  /** Where its new pods start. */
  functionNamespace: string;
  builderNamespace: string;
  /** Where we have rights on its behalf, and so where it can have pods. Empty while it joins. */
  namespaces: string[];
}

export type TenancySource =
  | {
      mode: "static";
      namespaces: string[];
      /** Of the tenant `default` alone, as with Fission's deprecated settings. */
      placement: Placement;
      /** What an upgrade has granted to the first tenant of each name. */
      granted?: Record<string, TenantDefaults>;
    }
  | {
      mode: "dynamic";
      /** Whom to impersonate in cluster-wide watches, if our own account may not have them. */
      readAs?: string;
    };

export interface TenantSetOptions {
  kube: KubeClient;
  log: Logger;
  signal: AbortSignal;
  controlPlane: string;
  source: TenancySource;
  defaults: TenantDefaults;
  authEnabled: boolean;
}

/** `namespaces` are those whose watches may have to open or close: the tenant's own, and any that it has or had. */
type TenantListener = (tenant: string, namespaces: string[]) => void;

/** The live answer to "is this namespace served, and where do its pods run?". No component reads a list of its own. */
export class TenantSet {
  readonly health: WatchHealth;
  readonly identities: Identities;
  readonly #options: TenantSetOptions;
  readonly #tenants = new Map<string, Tenant>();
  /** The tenant of each namespace that only runs its pods. */
  readonly #tenantByWorkloadNamespace = new Map<string, string>();
  readonly #listeners: Listeners<Parameters<TenantListener>>;
  /** By tenant: the key of the Namespace that it was last served in. */
  readonly #identityKeys = new Map<string, string | undefined>();

  constructor(options: TenantSetOptions) {
    this.#options = options;
    this.#listeners = new Listeners(options.log);
    this.health = new WatchHealth(this, options.log);
    this.identities = new Identities(options);
    options.kube.onAccessDenied((namespace) => this.health.requestRepair(this.tenantOf(namespace)));
  }

  /** Resolves once the set is complete. */
  async start(): Promise<void> {
    const { kube, log, signal, source, controlPlane } = this.#options;
    await this.identities.ledger.informer.whenSynced();
    if (source.mode === "static") {
      const grantedTo = (name: string) =>
        this.identities.of(name).isPresent(undefined) ? source.granted?.[name] : undefined;
      const staticTenant = (name: string) =>
        source.namespaces.includes(name)
          ? this.#staticTenant(name, staticPlacementOf(source, name), grantedTo(name))
          : undefined;
      for (const name of source.namespaces) this.#set(name, staticTenant(name));
      return this.#watchIdentities(staticTenant);
    }
    const scope = { as: source.readAs };
    const objects = new Informer({ kube, log, signal, kind: FissionTenants, scope }).open(CLUSTER_SCOPE);
    const byNamespace = objects.index(({ spec }) => [spec.namespace]);
    this.health.trackSource(objects);
    const dynamicTenant = (name: string) => {
      const object = isReservedNamespace(name, controlPlane)
        ? undefined
        : activeTenantAmong(byNamespace(name));
      return object && this.#dynamicTenant(object);
    };
    objects.onChange(({ object: { spec } }) => this.#set(spec.namespace, dynamicTenant(spec.namespace)));
    this.#watchIdentities(dynamicTenant);
    await objects.whenSynced();
  }

  get(tenant: string): Tenant | undefined {
    return this.#tenants.get(tenant);
  }

  names(): string[] {
    return [...this.#tenants.keys()];
  }

  phaseOf(tenant: string): TenantPhase | undefined {
    return this.get(tenant)?.phase;
  }

  /** Whether the tenant has routes and archives. */
  serves(tenant: string): boolean {
    const phase = this.phaseOf(tenant);
    return phase !== undefined && phase !== "leaving";
  }

  namespacesOf(tenant: string): string[] {
    return this.get(tenant)?.namespaces ?? [];
  }

  /** Whether our RoleBindings are in this namespace, without which nothing but `fission.io` can be read there. */
  hasRoleBindings(namespace: string): boolean {
    return this.namespacesOf(this.tenantOf(namespace)).includes(namespace);
  }

  /** The tenant whose pods run in this namespace. */
  tenantOf(namespace: string): string {
    return this.#tenantByWorkloadNamespace.get(namespace) ?? namespace;
  }

  /** What a name in the labels of a pod or a pool refers to. */
  toTenantRef(ref: Ref | undefined): Ref | undefined {
    return ref && { namespace: this.tenantOf(ref.namespace), name: ref.name };
  }

  /** The other way round: a tenant's object, by its name in each namespace that its pods can be in. */
  toWorkloadRefs({ namespace: tenant, name }: Ref): Ref[] {
    return this.namespacesOf(tenant).map((namespace) => ({ namespace, name }));
  }

  /** Called for every tenant now, and whenever one comes, goes or changes. */
  onChange(listener: TenantListener): void {
    this.#listeners.add(
      listener,
      [...this.#tenants].map(([name, { namespaces }]) => [name, [...new Set([name, ...namespaces])]]),
    );
  }

  /** A cache of a `fission.io` kind that holds every tenant's objects and nobody else's. */
  informerFor<T extends KubeObject>(
    kind: Kind<T>,
    transform?: ListWatchOptions<T>["transform"],
  ): Informer<T> {
    const { kube, log, signal, source } = this.#options;
    const options = { kube, log, signal, kind, transform };
    const informer =
      source.mode === "static"
        ? new Informer(options)
        : new ClusterWideInformer({ ...options, scope: { as: source.readAs } });
    this.health.track(informer);
    this.onChange((tenant) => informer.setOpen(tenant, this.#tenants.has(tenant)));
    return informer;
  }

  /** A cache of any other kind. The caller opens it where it is needed, and its failures show on the tenant. */
  lazyInformerFor<T extends KubeObject>(source: Omit<ListWatchOptions<T>, "kube">): Informer<T> {
    const { kube, log, signal } = this.#options;
    const informer = new Informer({ kube, log, signal, ...source });
    this.health.track(informer);
    return informer;
  }

  /** To the listeners, a tenant leaves and comes when it has another Namespace, so they keep nothing of the last. */
  #watchIdentities(tenantNamed: (name: string) => Tenant | undefined): void {
    this.identities.onChange((name) => {
      const [before, { latest }] = [this.#identityKeys.get(name), this.identities.of(name)];
      if (before && latest && before !== latest) this.#set(name, undefined);
      this.#set(name, tenantNamed(name));
    });
  }

  /** FissionTenants cannot be read here. The keys are a volume that pods need, so the kubelet waits for them. */
  #staticTenant(name: string, placement: Placement, granted: TenantDefaults = {}): Tenant {
    return {
      phase: "active",
      budget: budgetOf(granted, this.#options.defaults),
      allow: allowedOf(granted, this.#options.defaults),
      routes: [],
      functionNamespace: placement.functionNamespace || name,
      builderNamespace: placement.builderNamespace || name,
      namespaces: [name, ...workloadNamespacesOf(name, placement)],
    };
  }

  #dynamicTenant(object: FissionTenant): Tenant {
    const { status } = object;
    const { keys, withheld } = this.identities.of(object.spec.namespace);
    const spec = withoutGrants(object.spec, withheld);
    // Until we have heard of its Namespace from the ledger too, we would take it for the tenant before.
    const isIdentitySynced = !status?.identity || keys.length === 0 || keys.includes(status.identity);
    const placement = this.#placementOf(object);
    const provisioned = isIdentitySynced && placement.namespaces.length > 0;
    const phase = spec.suspended ? "suspended" : provisioned ? "active" : "joining";
    return {
      phase: isDeleting(object) ? "leaving" : phase,
      budget: budgetOf(spec, this.#options.defaults),
      allow: allowedOf(spec, this.#options.defaults),
      routes: routeClaimsOf(spec),
      archivesOf: spec.archivesOf,
      ...placement,
      namespaces: provisioned ? placement.namespaces : [],
    };
  }

  /** It has no `namespaces` until the tenant is provisioned. */
  #placementOf(object: FissionTenant): Pick<Tenant, "functionNamespace" | "builderNamespace" | "namespaces"> {
    const { spec, status } = object;
    const before = this.get(spec.namespace);
    // A rollback puts Fission's CRD back, which drops our fields of the status, while our router still serves.
    if (status && status.functionNamespace === undefined && before?.namespaces.length) {
      const { functionNamespace, builderNamespace, namespaces } = before;
      return { functionNamespace, builderNamespace, namespaces };
    }
    const isUsable = isProvisioned(object) || isProvisionedByFission(object, this.#options.authEnabled);
    const namespaces = [spec.namespace, ...(status?.workloadNamespaces ?? [])];
    return {
      functionNamespace: status?.functionNamespace || spec.namespace,
      builderNamespace: status?.builderNamespace || spec.namespace,
      namespaces: isUsable ? namespaces : [],
    };
  }

  #set(name: string, resolved: Tenant | undefined): void {
    const before = this.get(name);
    const identity = this.identities.of(name);
    const tenant = resolved && { ...resolved, keyScope: identity.keyScope(name) };
    if (tenant) this.#identityKeys.set(name, identity.latest);
    else this.#identityKeys.delete(name);
    if (JSON.stringify(tenant) === JSON.stringify(before)) return;
    if (tenant) this.#tenants.set(name, tenant);
    else this.#tenants.delete(name);

    const [oldNamespaces, newNamespaces] = [before?.namespaces ?? [], tenant?.namespaces ?? []];
    for (const namespace of oldNamespaces)
      if (this.#tenantByWorkloadNamespace.get(namespace) === name)
        this.#tenantByWorkloadNamespace.delete(namespace);
    for (const namespace of newNamespaces)
      if (namespace !== name) this.#tenantByWorkloadNamespace.set(namespace, name);

    if (tenant?.phase !== before?.phase)
      this.#options.log.info("tenant changed", { namespace: name, phase: tenant?.phase ?? "gone" });
    this.#listeners.call(name, [...new Set([name, ...oldNamespaces, ...newNamespaces])]);
    this.health.update(name);
  }
}

/** Returns where a tenant's pods run in static mode. As in Fission, only the tenant `default` has workload namespaces. */
export function staticPlacementOf({ placement }: { placement: Placement }, tenant: string): Placement {
  return tenant === "default" ? placement : {};
}

/**
 * Returns whether Cladding has provisioned the tenant. This stays true while a repair fails, so that its pods keep
 * serving. Conditions do not show it, because Fission's controller writes the same ones for its own RoleBindings.
 */
export function isProvisioned({ status }: FissionTenant): boolean {
  return Boolean(status?.functionNamespace);
}

/**
 * Returns whether a status that has only Fission's fields says that the tenant is provisioned. A component sees such a
 * status before Cladding's tenant controller first writes it, and if the component starts during a rollback.
 */
function isProvisionedByFission(tenant: FissionTenant, authEnabled: boolean): boolean {
  if (tenant.status?.functionNamespace !== undefined) return false;
  const needed = ["RBACProvisioned", "ServiceAccountsReady", ...(authEnabled ? ["AuthKeyProvisioned"] : [])];
  return needed.every((type) => findCondition(tenant, type)?.status === "True");
}

/** Waits for the first lists. A namespace that refuses us holds up no other. */
export async function whenSynced(...informers: Pick<Informer<KubeObject>, "whenSynced">[]): Promise<void> {
  for (const informer of informers) await informer.whenSynced((error) => hasStatus(error, 403));
}
