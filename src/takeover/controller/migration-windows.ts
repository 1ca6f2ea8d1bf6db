/**
 * Runs in the leading tenant controller during a takeover. It records when the other components may start, and closes
 * each tenant's migration window once no workload that Fission created is left there.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { Label } from "../../api/names.ts";
import { TENANT_RECORDS } from "../../api/ledger-records.ts";
import { groupBy } from "../../base/data.ts";
import { linkedAbortController, jitter, SECOND } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { periodic } from "../../base/periodic.ts";
import { hasStatus, ignoreStatus } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";
import { TenantInformers } from "../../tenancy/controller/informers.ts";
import { countWorkloads, listWorkloads, fissionWorkloadsAmong } from "../fission-workloads.ts";
import {
  updatedRecord,
  needsProvisioning,
  namespacesToSearch,
  migrationWindowBlocker,
  type TenantLookup,
} from "../preconditions.ts";

/** Polling a tenant takes about six lists, because the tenant controller may not watch there. This allows 20 a second. */
const INTERVAL_PER_TENANT_MS = 300;
const MIN_INTERVAL_MS = SECOND;
const MAX_BACKOFF_MS = 30 * SECOND;
/** How often to check the cached ledger for work, while there is none. */
const IDLE_INTERVAL_MS = SECOND / 2;

/** The caches that are kept only while a takeover needs them. */
interface TenantCaches extends TenantLookup {
  whenSynced(): Promise<unknown>;
  stop(): void;
}

export class MigrationWindowController {
  readonly #context: TakeoverContext;
  /** The last count of the pods that Fission created, by tenant and namespace. */
  readonly #podCounts = new Map<string, { namespace: string; pods: number }[]>();
  /** Tenants whose migration window was forced shut, and that have no Fission workloads left. */
  readonly #drainedAfterForce = new Set<string>();

  constructor(context: TakeoverContext) {
    this.#context = context;
    context.metrics.gauge(
      "cladding_open_windows",
      "Tenants whose migration window is open. Fission's pods may still serve them, and their Secret may hold the master key.",
      () => this.#openTenants().length,
    );
    context.metrics.gauge(
      "cladding_pre_upgrade_pods",
      "Pods that Fission created and that must be replaced before the takeover can finish, by namespace.",
      () =>
        [...this.#podCounts].flatMap(([tenant, counts]) =>
          counts.map(({ namespace, pods }) => [{ tenant, namespace }, pods] as const),
        ),
      ["tenant", "namespace"],
    );
  }

  /** Polls until `leaderSignal` aborts. It watches tenants and namespaces only while there is work. */
  async onStartedLeading(leaderSignal: AbortSignal): Promise<void> {
    let caches: TenantCaches | undefined;
    let changedAt = 0;
    const stopWatching = () => {
      caches?.stop();
      caches = undefined;
      this.#podCounts.clear();
    };
    const intervalMs = () => (caches ? this.#pollInterval(performance.now() - changedAt) : IDLE_INTERVAL_MS);
    const { log } = this.#context;
    await periodic({ name: "migration-windows", intervalMs, log, signal: leaderSignal }, async () => {
      if (!this.#hasWork()) return stopWatching();
      if (!caches) changedAt = performance.now();
      caches ??= watchTenants(this.#context, leaderSignal);
      await caches.whenSynced();
      const countsBefore = JSON.stringify([...this.#podCounts]);
      await this.#markTenantsReady(caches, leaderSignal).catch(ignoreStatus(409));
      await this.#pollTenants(caches, leaderSignal);
      if (JSON.stringify([...this.#podCounts]) !== countsBefore) changedAt = performance.now();
    });
    stopWatching();
  }

  #openTenants(): string[] {
    const { fission } = this.#context;
    return fission.windows.tenants().filter((tenant) => fission.migrationWindowOf(tenant));
  }

  /** Returns the tenants whose migration window is open, or was forced shut and may still have Fission's pods. */
  #tenantsToPoll(): string[] {
    const { fission } = this.#context;
    const isDraining = (tenant: string) =>
      fission.windows.read(tenant)?.closed === "forced" && !this.#drainedAfterForce.has(tenant);
    const forced = fission.isInProgress ? fission.windows.tenants().filter(isDraining) : [];
    return [...this.#openTenants(), ...forced];
  }

  #hasWork(): boolean {
    const { takeover } = this.#context.fission;
    return (takeover !== undefined && !takeover.tenantsReadyAt) || this.#tenantsToPoll().length > 0;
  }

  /** Returns the time until the next poll. It grows while the pod counts stay the same, which they may for days. */
  #pollInterval(unchangedMs: number): number {
    if (!this.#context.fission.takeover?.tenantsReadyAt) return MIN_INTERVAL_MS;
    const backoffMs = Math.min(unchangedMs / 20, MAX_BACKOFF_MS);
    const rateLimitMs = this.#tenantsToPoll().length * INTERVAL_PER_TENANT_MS;
    return jitter(Math.max(MIN_INTERVAL_MS, backoffMs, rateLimitMs));
  }

  /** Records `tenantsReadyAt` once every migrated tenant is provisioned. The other components wait for it to start. */
  async #markTenantsReady(lookup: TenantLookup, signal: AbortSignal): Promise<void> {
    const { fission, log } = this.#context;
    const { takeover } = fission;
    if (!takeover || takeover.tenantsReadyAt) return;
    if (this.#openTenants().some((tenant) => needsProvisioning(tenant, lookup))) return;
    const tenantsReadyAt = new Date().toISOString();
    await fission.takeovers.write(GLOBAL_SHARD, updatedRecord(takeover, { tenantsReadyAt }), signal);
    log.info("every tenant has its rights and keys, so Fission's components can be replaced");
  }

  async #pollTenants(lookup: TenantLookup, signal: AbortSignal): Promise<void> {
    const { kube, log, fission, controlPlane: namespace } = this.#context;
    if (fission.takeover && !fission.takeover.tenantsReadyAt) return;
    const tenants = this.#tenantsToPoll();
    for (const tenant of this.#podCounts.keys())
      if (!tenants.includes(tenant)) this.#podCounts.delete(tenant);

    // This reads from the API server, because a cache may not yet show the pods of a rollback.
    const labelSelector = `${Label.component} in (executor,buildermgr)`;
    const { items: components } = await kube.list(Pods, { namespace, labelSelector }, { signal });
    const limiter = createLimiter(4);
    // A failure in one tenant does not delay the others, and the next poll retries it.
    const pollTenant = (tenant: string) =>
      this.#closeIfDrained(tenant, { lookup, components }, signal).catch((error: unknown) => {
        if (!signal.aborted && !hasStatus(error, 409))
          log.warn("cannot check a tenant's migration window; will retry", { tenant, error });
      });
    await Promise.all(tenants.map((tenant) => limiter(() => pollTenant(tenant))));
  }

  /** Counts the tenant's Fission workloads, and closes its migration window if there are none and none can appear. */
  async #closeIfDrained(
    tenant: string,
    { lookup, components }: { lookup: TenantLookup; components: Pod[] },
    signal: AbortSignal,
  ): Promise<void> {
    const { kube, log, fission } = this.#context;
    const migrationWindow = fission.migrationWindowOf(tenant);
    const namespaces = namespacesToSearch(tenant, lookup);
    if (!namespaces) return;
    const workloads = fissionWorkloadsAmong(await listWorkloads(kube, namespaces, signal));
    const pods = groupBy(workloads.pods, namespaceOf);
    const counts = namespaces.map((namespace) => ({ namespace, pods: pods.get(namespace)?.length ?? 0 }));
    this.#podCounts.set(tenant, counts);

    if (!migrationWindow && countWorkloads(workloads) === 0) this.#drainedAfterForce.add(tenant);
    // If the record has changed during the lists, they may be older than a rollback and a new takeover.
    if (!migrationWindow || migrationWindow.at !== fission.migrationWindowOf(tenant)?.at) return;
    if (migrationWindowBlocker(components, workloads)) return;
    await fission.windows.write(tenant, updatedRecord(migrationWindow, { closed: "drained" }), signal);
    log.info("closed a migration window, because no workload that Fission created is left", { tenant });
  }
}

function watchTenants(context: TakeoverContext, leaderSignal: AbortSignal): TenantCaches {
  const scope = linkedAbortController(leaderSignal);
  const informers = new TenantInformers({ ...context, signal: scope.signal });
  const records = new Ledger({ ...context, signal: scope.signal }, TENANT_RECORDS);
  const caches = [informers.tenants, informers.namespaces, records.informer];
  return {
    namespace: (name) => informers.namespace(name),
    activeTenantFor: (name) => informers.activeTenantFor(name),
    recordOf: (name) => records.read(name),
    whenSynced: () => Promise.all(caches.map((cache) => cache.whenSynced())),
    stop: () => scope.abort(),
  };
}
