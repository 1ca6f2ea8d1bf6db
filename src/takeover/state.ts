/** Reads the state of a takeover or upgrade, for the `clad upgrade` commands and the console. */

import type { Namespace, Pod } from "kubernetes-types/core/v1.js";
import type { FissionTenant } from "../api/kinds.ts";
import { GLOBAL_SHARD, type Ledger } from "../api/ledger.ts";
import { AUTH_SECRET, Label } from "../api/names.ts";
import { TENANT_RECORDS, type TenantRecord } from "../api/ledger-records.ts";
import {
  isMigrationWindowOpen,
  TAKEOVER_RECORDS,
  MIGRATION_WINDOW_RECORDS,
  type TakeoverRecord,
  type MigrationWindowRecord,
} from "../api/fission-compat.ts";
import { activeTenantAmong, isReservedNamespace } from "../api/tenants.ts";
import { masterKeyId } from "../auth/key-id.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../auth/derive.ts";
import { compareText, groupBy } from "../base/data.ts";
import { UserError } from "../base/errors.ts";
import { createLimiter } from "../base/limiter.ts";
import type { KubeClient } from "../kube/client.ts";
import { Namespaces, Pods, Secrets } from "../kube/kinds.ts";
import { secretValue, type Stored } from "../kube/objects.ts";
import { STARTUP_ORDER } from "./runtime/startup-order.ts";
import { runningAmong } from "./runtime/fission-state.ts";
import { listWorkloads, fissionWorkloadsAmong, type Workloads } from "./fission-workloads.ts";
import {
  isReadyCladdingPod,
  namespacesToSearch,
  podsOf,
  migrationWindowBlocker,
  type TenantLookup,
} from "./preconditions.ts";
import type { ControlPlaneAccess } from "./objects.ts";
import { withLedgers } from "../api/open-ledger.ts";

/**
 * The state of a tenant's migration window. `outlived` means that it was never closed, but the master key has
 * been rotated.
 */
export type MigrationWindowState = "none" | "open" | "drained" | "forced" | "outlived";

/** An administrator's access to an install. The CLI supplies it, with its own messages for missing rights and CRDs. */
export interface AdminAccess extends ControlPlaneAccess {
  readMasterKey(): Promise<Buffer | undefined>;
  listTenants(): Promise<Stored<FissionTenant>[]>;
}

interface Snapshot {
  components: Stored<Pod>[];
  namespaces: Map<string, Namespace>;
  tenantsByNamespace: Map<string, Stored<FissionTenant>[]>;
  masterKeyId: string;
  takeovers: Ledger<TakeoverRecord>;
  windows: Ledger<MigrationWindowRecord>;
  records: Ledger<TenantRecord>;
}

/**
 * A view of the install. Ledger records stay current, and workloads and tenants' Secrets are read on demand.
 * The rest is read once.
 */
export class TakeoverState implements TenantLookup {
  readonly kube: KubeClient;
  readonly controlPlane: string;
  /** The pods of both Cladding's and Fission's components. */
  readonly components: Stored<Pod>[];
  readonly takeovers: Ledger<TakeoverRecord>;
  readonly windows: Ledger<MigrationWindowRecord>;
  readonly #snapshot: Snapshot;

  private constructor({ kube, controlPlane }: ControlPlaneAccess, snapshot: Snapshot) {
    this.kube = kube;
    this.controlPlane = controlPlane;
    this.components = snapshot.components;
    this.takeovers = snapshot.takeovers;
    this.windows = snapshot.windows;
    this.#snapshot = snapshot;
  }

  /** Reads the state and passes it to `work`. The ledger is watched until `work` ends. */
  static async use<T>(cluster: AdminAccess, work: (state: TakeoverState, signal: AbortSignal) => Promise<T>) {
    const { kube, controlPlane } = cluster;
    return withLedgers({ kube, controlPlane }, async (open, signal) => {
      const components = await kube.list(Pods, { namespace: controlPlane, labelSelector: Label.component });
      const namespaces = await kube.list(Namespaces, { metadataOnly: true });
      const state = new TakeoverState(cluster, {
        components: components.items,
        namespaces: new Map(namespaces.items.map((each) => [each.metadata.name, each])),
        tenantsByNamespace: groupBy(await cluster.listTenants(), ({ spec }) => spec.namespace),
        masterKeyId: masterKeyId(await cluster.readMasterKey()),
        takeovers: await open(TAKEOVER_RECORDS),
        windows: await open(MIGRATION_WINDOW_RECORDS),
        records: await open(TENANT_RECORDS),
      });
      return work(state, signal);
    });
  }

  get takeover(): TakeoverRecord | undefined {
    return this.takeovers.read(GLOBAL_SHARD);
  }

  /**
   * The ID of the master key that the latest takeover found. Records from before a rollback may name another
   * key.
   */
  get fissionMasterKeyId(): string | undefined {
    const windows = this.windows.tenants().flatMap((tenant) => this.windows.read(tenant) ?? []);
    return windows.sort((a, b) => compareText(b.openedAt, a.openedAt))[0]?.master;
  }

  running(component: string): Stored<Pod>[] {
    return runningAmong(this.components, component);
  }

  /**
   * Throws if a Fission component is still running, or if Cladding's executor is not ready to replace pods.
   */
  requireComponentsReplaced(): void {
    const running = STARTUP_ORDER.find((component) => this.running(component).length > 0);
    if (running) throw new UserError(`Fission's ${running} is still running. See "clad upgrade status".`);
    if (!podsOf("executor", this.components).some(isReadyCladdingPod))
      throw new UserError(
        `Cladding's executor is not ready. See "kubectl get pods -n ${this.controlPlane}".`,
      );
  }

  namespace(name: string): Namespace | undefined {
    return this.#snapshot.namespaces.get(name);
  }

  activeTenantFor(name: string): Stored<FissionTenant> | undefined {
    return activeTenantAmong(this.#snapshot.tenantsByNamespace.get(name) ?? []);
  }

  recordOf(name: string): TenantRecord | undefined {
    return this.#snapshot.records.read(name);
  }

  /** Returns the namespaces that have a FissionTenant or have had a migration window. */
  tenants(): string[] {
    const names = new Set([...this.#snapshot.tenantsByNamespace.keys(), ...this.windows.tenants()]);
    return [...names].filter((name) => !isReservedNamespace(name, this.controlPlane)).sort();
  }

  /** Returns the named tenant, or all tenants if none is named. It throws if the name is not a tenant's. */
  selectTenants(tenant: string | undefined): string[] {
    if (tenant === undefined) return this.tenants();
    if (this.tenants().includes(tenant)) return [tenant];
    throw new UserError(`Namespace ${tenant} is not a tenant. See "clad tenant list".`);
  }

  migrationWindowOf(tenant: string): MigrationWindowState {
    const record = this.windows.read(tenant);
    if (!record) return "none";
    return record.closed ?? (isMigrationWindowOpen(record, this.#snapshot.masterKeyId) ? "open" : "outlived");
  }

  /**
   * Returns the tenant's namespace and its workload namespaces, including those in which the tenant
   * controller has no rights.
   */
  namespacesOf(tenant: string): string[] {
    const workloadNamespaces = this.activeTenantFor(tenant)?.status?.workloadNamespaces ?? [];
    return [tenant, ...workloadNamespaces].filter((name) => this.namespace(name));
  }

  workloadsOf(tenant: string): Promise<Workloads> {
    return listWorkloads(this.kube, this.namespacesOf(tenant));
  }

  /**
   * Returns why the tenant's migration window must stay open, by the same rule that the tenant controller
   * uses.
   */
  migrationWindowBlocker(tenant: string, workloads: Workloads): string | undefined {
    const searched = namespacesToSearch(tenant, this);
    const fissionWorkloads = searched && fissionWorkloadsAmong(workloadsIn(searched, workloads));
    return migrationWindowBlocker(this.components, fissionWorkloads);
  }

  async hasMasterKey(namespace: string): Promise<boolean> {
    const secret = await this.kube.get(Secrets, { namespace, name: AUTH_SECRET });
    return [MASTER_ENTRY, OLD_MASTER_ENTRY].some((entry) => secretValue(secret, entry));
  }
}

export function workloadsIn(namespaces: string[], { deployments, replicaSets, pods }: Workloads): Workloads {
  const isInNamespaces = ({ metadata }: Stored) => namespaces.includes(metadata.namespace ?? "");
  return {
    deployments: deployments.filter(isInNamespaces),
    replicaSets: replicaSets.filter(isInNamespaces),
    pods: pods.filter(isInNamespaces),
  };
}

/** Runs `work` for each tenant, eight at a time, because there may be a thousand tenants. */
export function forEachTenant<T>(tenants: string[], work: (tenant: string) => Promise<T>): Promise<T[]> {
  const limiter = createLimiter(8);
  return Promise.all(tenants.map((tenant) => limiter(() => work(tenant))));
}
