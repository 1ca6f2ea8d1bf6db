/**
 * Tells a component which namespaces are tenants and where their pods run, and creates its per-tenant
 * informers.
 */

import { withoutGrants } from "../api/grants.ts";
import { Identities } from "../api/identities.ts";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { Label, API_VERSION } from "../api/names.ts";
import {
  allowedOf,
  budgetOf,
  activeTenantAmong,
  isReservedNamespace,
  workloadNamespacesOf,
  retentionOf,
  routeClaimsOf,
  selectableLabelsOf,
  type Allowed,
  type Amounts,
  type Placement,
  type Retention,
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
  /** The tenant has routes, but no RoleBindings or keys yet. No pod may be created. */
  | "joining"
  | "active"
  /** The tenant keeps its routes, RoleBindings and keys, but it has no pods and its routes return 503. */
  | "suspended"
  /**
   * The tenant is being offboarded. Its routes are removed, and its RoleBindings stay until its pods have
   * drained.
   */
  | "leaving";

/** A tenant as the components see it. */
export interface Tenant {
  phase: TenantPhase;
  /** Its FissionTenant. It is absent in static mode. */
  object?: { name: string; labels: Record<string, string> };
  budget: Amounts;
  /** `objects` or `objectBytes`, while that budget is used up. */
  exhaustedBudget?: string;
  retention: Retention;
  allow: Allowed;
  routes: RouteClaim[];
  /** The other tenants whose archives this tenant may read. */
  archivesOf?: string[];
  /**
   * The name from which the tenant's keys are derived. It changes when a new tenant reuses the namespace's
   * name.
   */
  keyScope?: string;
  /** The namespace in which the tenant's new function pods start. */
  functionNamespace: string;
  builderNamespace: string;
  /**
   * The namespaces in which Cladding has RoleBindings for the tenant, and so can run its pods. Empty while
   * joining.
   */
  namespaces: string[];
}

/**
 * Where the list of tenants comes from: the chart's values in static mode, and otherwise the FissionTenants.
 */
export type TenancySource =
  | {
      mode: "static";
      namespaces: string[];
      /** The workload namespaces of the tenant `default`, which Fission's deprecated chart values can set. */
      placement: Placement;
      /** By tenant: the grants that an upgrade added. They apply only to the first tenant of each name. */
      granted?: Record<string, TenantDefaults>;
    }
  | {
      mode: "dynamic";
      /**
       * The user to impersonate in cluster-wide watches, if the component's own ServiceAccount may not make
       * them.
       */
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

/**
 * `namespaces` are those whose watches may need to open or close: the tenant's own, and any that it has or
 * had.
 */
type TenantListener = (tenant: string, namespaces: string[]) => void;

/**
 * The current set of tenants. It is the only source of that list, so that tenants come and go with no
 * restart.
 */
export class TenantSet {
  readonly health: WatchHealth;
  readonly identities: Identities;
  readonly #options: TenantSetOptions;
  readonly #tenants = new Map<string, Tenant>();
  /** By workload namespace: the tenant whose pods run there. A tenant's own namespace is not in this map. */
  readonly #tenantByWorkloadNamespace = new Map<string, string>();
  readonly #listeners: Listeners<Parameters<TenantListener>>;
  /** By tenant: the key of the identity entry of the Namespace in which it was last served. */
  readonly #identityKeys = new Map<string, string | undefined>();

  constructor(options: TenantSetOptions) {
    this.#options = options;
    this.#listeners = new Listeners(options.log);
    this.health = new WatchHealth(this, options.log);
    this.identities = new Identities(options);
    options.kube.onAccessDenied((namespace) => this.health.requestRepair(this.tenantOf(namespace)));
  }

  /** Starts the watches, and resolves when the set has every tenant. */
  async start(): Promise<void> {
    const { kube, log, signal, source, controlPlane } = this.#options;
    await this.identities.ledger.informer.whenSynced();
    if (source.mode === "static") {
      const grantedTo = (name: string) =>
        this.identities.of(name).isCurrent(undefined) ? source.granted?.[name] : undefined;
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

  get isStatic(): boolean {
    return this.#options.source.mode === "static";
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

  /** Returns whether the tenant's routes and archives are served. */
  serves(tenant: string): boolean {
    const phase = this.phaseOf(tenant);
    return phase !== undefined && phase !== "leaving";
  }

  namespacesOf(tenant: string): string[] {
    return this.get(tenant)?.namespaces ?? [];
  }

  /**
   * Returns whether Cladding's RoleBindings are in the namespace. Without them, only `fission.io` kinds can
   * be read.
   */
  hasRoleBindings(namespace: string): boolean {
    return this.namespacesOf(this.tenantOf(namespace)).includes(namespace);
  }

  /** Returns the tenant whose pods run in the namespace. Any other namespace is returned as it is. */
  tenantOf(namespace: string): string {
    return this.#tenantByWorkloadNamespace.get(namespace) ?? namespace;
  }

  /**
   * Converts a name in a workload namespace, such as that in a pod's labels, to the tenant's object of that
   * name.
   */
  toTenantRef(ref: Ref | undefined): Ref | undefined {
    return ref && { namespace: this.tenantOf(ref.namespace), name: ref.name };
  }

  /** Converts a tenant's object to its name in each namespace in which the tenant can have pods. */
  toWorkloadRefs({ namespace: tenant, name }: Ref): Ref[] {
    return this.namespacesOf(tenant).map((namespace) => ({ namespace, name }));
  }

  /** Calls `listener` for every tenant now, and then whenever a tenant is added, changed or removed. */
  onChange(listener: TenantListener): void {
    this.#listeners.add(
      listener,
      [...this.#tenants].map(([name, { namespaces }]) => [name, [...new Set([name, ...namespaces])]]),
    );
  }

  /**
   * Returns an informer of a `fission.io` kind that holds the objects of all tenants, and of no other
   * namespace.
   */
  informerFor<T extends KubeObject>(
    kind: Kind<T>,
    transform?: ListWatchOptions<T>["transform"],
  ): Informer<T> {
    const { kube, log, signal, source } = this.#options;
    if (kind.apiVersion !== API_VERSION)
      throw new Error(`No component may watch ${kind.plural} in the whole cluster. Use lazyInformerFor.`);
    const options = { kube, log, signal, kind, transform };
    const informer =
      source.mode === "static"
        ? new Informer(options)
        : new ClusterWideInformer({ ...options, scope: { as: source.readAs } });
    this.health.track(informer);
    this.onChange((tenant) => informer.setOpen(tenant, this.#tenants.has(tenant)));
    return informer;
  }

  /**
   * Returns an informer that the caller opens in the namespaces that it needs. Its errors show in
   * `WatchActive`.
   */
  lazyInformerFor<T extends KubeObject>(source: Omit<ListWatchOptions<T>, "kube">): Informer<T> {
    const { kube, log, signal } = this.#options;
    const informer = new Informer({ kube, log, signal, ...source });
    this.health.track(informer);
    return informer;
  }

  /**
   * When a tenant's Namespace is replaced, listeners see the tenant removed and added, so they drop its old
   * state.
   */
  #watchIdentities(tenantNamed: (name: string) => Tenant | undefined): void {
    this.identities.onChange((name) => {
      const [before, { latest }] = [this.#identityKeys.get(name), this.identities.of(name)];
      if (before && latest && before !== latest) this.#set(name, undefined);
      this.#set(name, tenantNamed(name));
    });
  }

  /**
   * Returns a tenant of static mode, in which components cannot read FissionTenants. The tenant is active at
   * once: its pods mount the keys as a volume, so the kubelet waits for them.
   */
  #staticTenant(name: string, placement: Placement, granted: TenantDefaults = {}): Tenant {
    return {
      phase: "active",
      budget: budgetOf(granted, this.#options.defaults),
      retention: retentionOf({}, this.#options.defaults),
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
    // Until the ledger's watch delivers the identity in the status, the tenant would be taken for the
    // previous one.
    const isIdentitySynced = !status?.identity || keys.length === 0 || keys.includes(status.identity);
    const placement = this.#placementOf(object);
    const provisioned = isIdentitySynced && placement.namespaces.length > 0;
    const exhaustedBudget = object.metadata?.labels?.[Label.overBudget];
    const phase = spec.suspended ? "suspended" : provisioned ? "active" : "joining";
    return {
      phase: isDeleting(object) ? "leaving" : phase,
      object: { name: object.metadata?.name ?? "", labels: selectableLabelsOf(object) },
      budget: budgetOf(spec, this.#options.defaults),
      ...(exhaustedBudget && { exhaustedBudget }),
      retention: retentionOf(spec, this.#options.defaults),
      allow: allowedOf(spec, this.#options.defaults),
      routes: routeClaimsOf(spec),
      archivesOf: spec.archivesOf,
      ...placement,
      namespaces: provisioned ? placement.namespaces : [],
    };
  }

  /** Returns where the tenant's pods run. `namespaces` is empty until the tenant is provisioned. */
  #placementOf(object: FissionTenant): Pick<Tenant, "functionNamespace" | "builderNamespace" | "namespaces"> {
    const { spec, status } = object;
    const before = this.get(spec.namespace);
    // A rollback restores Fission's CRD, which drops Cladding's status fields while Cladding's router still
    // serves.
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

/** Waits for the informers' first lists. It does not wait for a namespace whose list fails with 403. */
export async function whenSynced(...informers: Pick<Informer<KubeObject>, "whenSynced">[]): Promise<void> {
  for (const informer of informers) await informer.whenSynced((error) => hasStatus(error, 403));
}
