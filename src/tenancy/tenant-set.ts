import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import {
  allowedOf,
  budgetOf,
  governing,
  isReservedNamespace,
  namespacesAway,
  routeClaimsOf,
  type Allowed,
  type Amounts,
  type Placement,
  type RouteClaim,
  type TenantDefaults,
} from "../api/tenants.ts";
import type { Logger } from "../base/log.ts";
import { hasStatus, type KubeClient } from "../kube/client.ts";
import { findCondition } from "../kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../kube/informer.ts";
import type { Source } from "../kube/list-watch.ts";
import { isDeleting, type Kind, type KubeObject, type Ref } from "../kube/objects.ts";
import { SharedInformer } from "../kube/shared-informer.ts";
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
      /** What an upgrade has granted, by tenant. */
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
type Listener = (tenant: string, namespaces: string[]) => void;

/** The live answer to "is this namespace served, and where do its pods run?". No component reads a list of its own. */
export class TenantSet {
  readonly health: WatchHealth;
  readonly #options: TenantSetOptions;
  readonly #tenants = new Map<string, Tenant>();
  /** The tenant of each namespace that only runs its pods. */
  readonly #owners = new Map<string, string>();
  readonly #listeners: Listener[] = [];

  constructor(options: TenantSetOptions) {
    this.#options = options;
    this.health = new WatchHealth(this);
    options.kube.onRefusal((namespace) => this.health.suspect(this.ownerOf(namespace)));
  }

  /** Resolves once the set is complete. */
  async start(): Promise<void> {
    const { kube, log, signal, source, controlPlane } = this.#options;
    if (source.mode === "static") {
      for (const name of source.namespaces)
        this.#set(
          name,
          this.#listed(name, name === "default" ? source.placement : {}, source.granted?.[name]),
        );
      return;
    }
    const scope = { as: source.readAs };
    const objects = new Informer({ kube, log, signal, kind: FissionTenants, scope }).open(CLUSTER_SCOPE);
    const claiming = objects.index(({ spec }) => [spec.namespace]);
    this.health.trackSource(objects);
    objects.onChange(({ object: { spec } }) => {
      const object = isReservedNamespace(spec.namespace, controlPlane)
        ? undefined
        : governing(claiming(spec.namespace));
      this.#set(spec.namespace, object && this.#declared(object));
    });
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
  hasRights(namespace: string): boolean {
    return this.namespacesOf(this.ownerOf(namespace)).includes(namespace);
  }

  /** The tenant whose pods run in this namespace. */
  ownerOf(namespace: string): string {
    return this.#owners.get(namespace) ?? namespace;
  }

  /** What a name in the labels of a pod or a pool refers to. */
  homeOf(ref: Ref | undefined): Ref | undefined {
    return ref && { namespace: this.ownerOf(ref.namespace), name: ref.name };
  }

  /** The other way round: a tenant's object, by its name in each namespace that its pods can be in. */
  wherePodsRun({ namespace: tenant, name }: Ref): Ref[] {
    return this.namespacesOf(tenant).map((namespace) => ({ namespace, name }));
  }

  /** Called for every tenant now, and whenever one comes, goes or changes. */
  onChange(listener: Listener): void {
    this.#listeners.push(listener);
    for (const [name, { namespaces }] of this.#tenants) listener(name, [...new Set([name, ...namespaces])]);
  }

  /** A cache of a `fission.io` kind that holds every tenant's objects and nobody else's. */
  follow<T extends KubeObject>(kind: Kind<T>, trim?: Source<T>["trim"]): Informer<T> {
    const { kube, log, signal, source } = this.#options;
    const options = { kube, log, signal, kind, trim };
    const informer =
      source.mode === "static"
        ? new Informer(options)
        : new SharedInformer({ ...options, scope: { as: source.readAs } });
    this.health.track(informer);
    this.onChange((tenant) => informer.setOpen(tenant, this.#tenants.has(tenant)));
    return informer;
  }

  /** A cache of any other kind. The caller opens it where it is needed, and its failures show on the tenant. */
  onDemand<T extends KubeObject>(source: Omit<Source<T>, "kube">): Informer<T> {
    const { kube, log, signal } = this.#options;
    const informer = new Informer({ kube, log, signal, ...source });
    this.health.track(informer);
    return informer;
  }

  /** FissionTenants cannot be read here. The keys are a volume that pods need, so the kubelet waits for them. */
  #listed(name: string, placement: Placement, granted: TenantDefaults = {}): Tenant {
    return {
      phase: "active",
      budget: budgetOf(granted, this.#options.defaults),
      allow: allowedOf(granted, this.#options.defaults),
      routes: [],
      functionNamespace: placement.functionNamespace || name,
      builderNamespace: placement.builderNamespace || name,
      namespaces: [name, ...namespacesAway(name, placement)],
    };
  }

  #declared(object: FissionTenant): Tenant {
    const { spec, status } = object;
    const provisioned = isProvisioned(object, this.#options.authEnabled);
    const settled = spec.suspended ? "suspended" : provisioned ? "active" : "joining";
    return {
      phase: isDeleting(object) ? "leaving" : settled,
      budget: budgetOf(spec, this.#options.defaults),
      allow: allowedOf(spec, this.#options.defaults),
      routes: routeClaimsOf(spec),
      archivesOf: spec.archivesOf,
      functionNamespace: status?.functionNamespace || spec.namespace,
      builderNamespace: status?.builderNamespace || spec.namespace,
      namespaces: provisioned ? [spec.namespace, ...(status?.workloadNamespaces ?? [])] : [],
    };
  }

  #set(name: string, tenant: Tenant | undefined): void {
    const before = this.get(name);
    if (JSON.stringify(tenant) === JSON.stringify(before)) return;
    if (tenant) this.#tenants.set(name, tenant);
    else this.#tenants.delete(name);

    const [had, has] = [before?.namespaces ?? [], tenant?.namespaces ?? []];
    for (const namespace of had) if (this.#owners.get(namespace) === name) this.#owners.delete(namespace);
    for (const namespace of has) if (namespace !== name) this.#owners.set(namespace, name);

    if (tenant?.phase !== before?.phase)
      this.#options.log.info("tenant changed", { namespace: name, phase: tenant?.phase ?? "gone" });
    for (const listener of this.#listeners) listener(name, [...new Set([name, ...had, ...has])]);
    this.health.assess(name);
  }
}

/** It stays so while a repair fails, so that a tenant's pods go on serving. Earlier releases wrote conditions only. */
export function isProvisioned(tenant: FissionTenant, authEnabled: boolean): boolean {
  if (tenant.status?.functionNamespace !== undefined) return tenant.status.functionNamespace !== "";
  const needed = ["RBACProvisioned", "ServiceAccountsReady", ...(authEnabled ? ["AuthKeyProvisioned"] : [])];
  return needed.every((type) => findCondition(tenant, type)?.status === "True");
}

/** Waits for the first lists. A namespace that refuses us holds up no other. */
export async function whenSynced(...informers: Pick<Informer<KubeObject>, "whenSynced">[]): Promise<void> {
  for (const informer of informers) await informer.whenSynced((error) => hasStatus(error, 403));
}
