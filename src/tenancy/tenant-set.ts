import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { SYSTEM_NAMESPACES } from "../api/names.ts";
import { compareText } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { hasStatus, type KubeClient } from "../kube/client.ts";
import { findCondition } from "../kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../kube/informer.ts";
import { isDeleting, type Kind, type KubeObject, type Stored } from "../kube/objects.ts";
import { SharedInformer } from "../kube/shared-informer.ts";

export type TenantPhase =
  /** Served, but its rights and keys are not in place yet: no pod may be created. */
  | "joining"
  | "active"
  /** Its routes are withdrawn and its pods drain. Our rights there last until they are gone. */
  | "leaving";

export type TenancySource = { mode: "static"; namespaces: string[] } | { mode: "dynamic" };

export interface TenantSetOptions {
  kube: KubeClient;
  log: Logger;
  signal: AbortSignal;
  controlPlane: string;
  source: TenancySource;
  authEnabled: boolean;
}

/** The live answer to "is this namespace served?". Components subscribe to it; none reads a list of its own. */
export class TenantSet {
  readonly #options: TenantSetOptions;
  readonly #phases = new Map<string, TenantPhase>();
  readonly #listeners: ((namespace: string) => void)[] = [];

  private constructor(options: TenantSetOptions) {
    this.#options = options;
  }

  /** Resolves once the set is complete. */
  static async start(options: TenantSetOptions): Promise<TenantSet> {
    const set = new TenantSet(options);
    if (options.source.mode === "static") {
      // FissionTenants cannot be read here. The keys are a volume that pods need, so the kubelet waits for them.
      for (const namespace of options.source.namespaces) set.#phases.set(namespace, "active");
    } else {
      await set.#followTenants();
    }
    return set;
  }

  phaseOf(namespace: string): TenantPhase | undefined {
    return this.#phases.get(namespace);
  }

  /** Whether the namespace's routes and functions should answer. */
  serves(namespace: string): boolean {
    const phase = this.phaseOf(namespace);
    return phase === "joining" || phase === "active";
  }

  /** Whether our RoleBindings are there, without which nothing but `fission.io` can be read. */
  hasRights(namespace: string): boolean {
    const phase = this.phaseOf(namespace);
    return phase === "active" || phase === "leaving";
  }

  /** Called for every tenant now, and whenever a namespace's phase changes. */
  onChange(listener: (namespace: string) => void): void {
    this.#listeners.push(listener);
    for (const namespace of this.#phases.keys()) listener(namespace);
  }

  /** A cache of a `fission.io` kind that holds every tenant's objects and nobody else's. */
  follow<T extends KubeObject>(kind: Kind<T>, trim?: (object: Stored<T>) => Stored<T>): Informer<T> {
    const { kube, log, signal, source } = this.#options;
    const options = { kube, log, signal, kind, trim };
    const informer = source.mode === "static" ? new Informer(options) : new SharedInformer(options);
    this.onChange((namespace) => informer.setOpen(namespace, this.#phases.has(namespace)));
    return informer;
  }

  async #followTenants(): Promise<void> {
    const { kube, log, signal, controlPlane, authEnabled } = this.#options;
    const tenants = new Informer({ kube, log, signal, kind: FissionTenants }).open(CLUSTER_SCOPE);
    const claiming = tenants.index((tenant) => [tenant.spec.namespace]);

    tenants.onChange(({ object: { spec } }) => {
      const tenant = isReservedNamespace(spec.namespace, controlPlane)
        ? undefined
        : governing(claiming(spec.namespace));
      const before = this.phaseOf(spec.namespace);
      const phase = tenant && phaseOf(tenant, authEnabled);
      if (phase === before) return;

      if (phase) this.#phases.set(spec.namespace, phase);
      else this.#phases.delete(spec.namespace);
      log.info("tenant changed", { namespace: spec.namespace, phase: phase ?? "gone" });
      for (const listener of this.#listeners) listener(spec.namespace);
    });
    await tenants.whenSynced();
  }
}

export function isReservedNamespace(namespace: string, controlPlane: string): boolean {
  return namespace === controlPlane || SYSTEM_NAMESPACES.includes(namespace);
}

/** Of several FissionTenants for one namespace, the one that counts. Age plays no part, since a restore resets it. */
export function governing(tenants: Stored<FissionTenant>[]): Stored<FissionTenant> | undefined {
  const rank = (tenant: Stored<FissionTenant>) =>
    2 * Number(isDeleting(tenant)) + Number(tenant.metadata.name !== tenant.spec.namespace);
  return tenants.toSorted((a, b) => rank(a) - rank(b) || compareText(a.metadata.name, b.metadata.name))[0];
}

function phaseOf(tenant: FissionTenant, authEnabled: boolean): TenantPhase {
  if (isDeleting(tenant)) return "leaving";
  const needed = ["RBACProvisioned", "ServiceAccountsReady", ...(authEnabled ? ["AuthKeyProvisioned"] : [])];
  return needed.every((type) => findCondition(tenant, type)?.status === "True") ? "active" : "joining";
}

/** Waits for the first lists. A namespace that refuses us holds up no other. */
export async function whenSynced(...informers: Pick<Informer<KubeObject>, "whenSynced">[]): Promise<void> {
  for (const informer of informers) await informer.whenSynced((error) => hasStatus(error, 403));
}
