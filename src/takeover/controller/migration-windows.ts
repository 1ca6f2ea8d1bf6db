import type { Pod } from "kubernetes-types/core/v1.js";
import { Ledger, GLOBAL_SHARD } from "../../api/ledger.ts";
import { Label } from "../../api/names.ts";
import { TENANT_RECORDS } from "../../api/ledger-records.ts";
import { groupBy } from "../../base/data.ts";
import { linkedAbortController, jitter, SECOND, sleepOrAbort } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { hasStatus } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";
import { Directory } from "../../tenancy/controller/informers.ts";
import { countOf, listWorkloads, remnantsAmong } from "../fission-workloads.ts";
import {
  amended,
  awaitsProvisioning,
  namespacesToSearch,
  whatHolds,
  type Register,
} from "../preconditions.ts";

/** We may only list in a tenant, and a search takes six lists. This keeps them to about twenty a second. */
const PAUSE_PER_TENANT_MS = 300;
const SHORTEST_PAUSE_MS = SECOND;
const LONGEST_PAUSE_MS = 30 * SECOND;

/** The leader's part in a takeover: it lets the other components begin, and closes each window that has drained. */
export class Windows {
  readonly #context: TakeoverContext;
  /** Of Fission's pods, by tenant and namespace, as last counted. */
  readonly #counts = new Map<string, [namespace: string, pods: number][]>();
  /** Those whose forced window has nothing left in it. */
  readonly #emptied = new Set<string>();

  constructor(context: TakeoverContext) {
    const { metrics } = context;
    this.#context = context;
    metrics.gauge(
      "cladding_open_windows",
      "Tenants in which Fission's pods may still serve, and its master key may still be.",
      () => this.#open().length,
    );
    metrics.gauge(
      "cladding_pre_upgrade_pods",
      "Pods that Fission has made, in each namespace that still has to be rid of them.",
      () =>
        [...this.#counts].flatMap(([tenant, counts]) =>
          counts.map(([namespace, pods]) => [{ tenant, namespace }, pods] as const),
        ),
      ["tenant", "namespace"],
    );
  }

  async onStartedLeading(leaderSignal: AbortSignal): Promise<void> {
    while (!leaderSignal.aborted) {
      if (this.#hasWork()) await this.#work(leaderSignal);
      await sleepOrAbort(SECOND / 2, leaderSignal);
    }
  }

  #open(): string[] {
    const { fission } = this.#context;
    return fission.windows.tenants().filter((tenant) => fission.migrationWindowOf(tenant));
  }

  /** A forced window's pods are counted until they have gone. */
  #watched(): string[] {
    const { fission } = this.#context;
    const isUnderWay = fission.takeover && !fission.takeover.finishedAt;
    const isForced = (tenant: string) =>
      isUnderWay && fission.windows.read(tenant)?.closed === "forced" && !this.#emptied.has(tenant);
    return fission.windows
      .tenants()
      .filter((tenant) => fission.migrationWindowOf(tenant) ?? isForced(tenant));
  }

  #hasWork(): boolean {
    const { takeover } = this.#context.fission;
    return (takeover !== undefined && !takeover.tenantsReadyAt) || this.#watched().length > 0;
  }

  /** Its watches last only as long as there is work. */
  async #work(leaderSignal: AbortSignal): Promise<void> {
    const scope = linkedAbortController(leaderSignal);
    const { signal } = scope;
    const directory = new Directory({ ...this.#context, signal });
    const records = new Ledger({ ...this.#context, signal }, TENANT_RECORDS);
    const register: Register = {
      namespace: (name) => directory.namespace(name),
      governorOf: (name) => directory.governorOf(name),
      recordOf: (name) => records.read(name),
    };
    for (let changedAt = performance.now(); !signal.aborted && this.#hasWork();) {
      const before = JSON.stringify([...this.#counts]);
      await this.#tolerating({}, signal, async () => {
        for (const each of [directory.tenants, directory.namespaces, records.informer])
          await each.whenSynced();
        await this.#announceTenants(register, signal);
        await this.#searchAll(register, signal);
      });
      if (JSON.stringify([...this.#counts]) !== before) changedAt = performance.now();
      await sleepOrAbort(this.#pause(performance.now() - changedAt), signal);
    }
    scope.abort();
    this.#counts.clear();
  }

  /** A window that a tenant holds open for days is looked at less often. */
  #pause(unchangedMs: number): number {
    if (!this.#context.fission.takeover?.tenantsReadyAt) return SHORTEST_PAUSE_MS;
    const patience = Math.min(unchangedMs / 20, LONGEST_PAUSE_MS);
    return jitter(Math.max(SHORTEST_PAUSE_MS, patience, this.#watched().length * PAUSE_PER_TENANT_MS));
  }

  async #announceTenants(register: Register, signal: AbortSignal): Promise<void> {
    const { fission, log } = this.#context;
    const { takeover } = fission;
    if (!takeover || takeover.tenantsReadyAt) return;
    if (this.#open().some((tenant) => awaitsProvisioning(tenant, register))) return;
    const tenantsReadyAt = new Date().toISOString();
    await fission.takeovers.write(GLOBAL_SHARD, amended(takeover, { tenantsReadyAt }), signal);
    log.info("every tenant has its rights and keys, so Fission's components can be replaced");
  }

  async #searchAll(register: Register, signal: AbortSignal): Promise<void> {
    const { kube, fission, controlPlane: namespace } = this.#context;
    if (fission.takeover && !fission.takeover.tenantsReadyAt) return;
    const tenants = this.#watched();
    for (const tenant of this.#counts.keys()) if (!tenants.includes(tenant)) this.#counts.delete(tenant);

    // Not from a cache, which could have yet to hear of a rollback.
    const labelSelector = `${Label.component} in (executor,buildermgr)`;
    const { items: components } = await kube.list(Pods, { namespace, labelSelector }, { signal });
    const limiter = createLimiter(4);
    await Promise.all(
      tenants.map((tenant) =>
        limiter(() =>
          this.#tolerating({ tenant }, signal, () => this.#search(tenant, { register, components }, signal)),
        ),
      ),
    );
  }

  async #search(
    tenant: string,
    { register, components }: { register: Register; components: Pod[] },
    signal: AbortSignal,
  ): Promise<void> {
    const { kube, log, fission } = this.#context;
    const window = fission.migrationWindowOf(tenant);
    const namespaces = namespacesToSearch(tenant, register);
    if (!namespaces) return;
    const remnants = remnantsAmong(await listWorkloads(kube, namespaces, signal));
    const pods = groupBy(remnants.pods, namespaceOf);
    this.#counts.set(
      tenant,
      namespaces.map((namespace) => [namespace, pods.get(namespace)?.length ?? 0]),
    );

    if (!window && countOf(remnants) === 0) this.#emptied.add(tenant);
    if (!window || window.at !== fission.migrationWindowOf(tenant)?.at || whatHolds(components, remnants))
      return;
    await fission.windows.write(tenant, amended(window, { closed: "drained" }), signal);
    log.info("closed a window: nothing of Fission's is left in it", { tenant });
  }

  /** The next round tries again. One tenant's failure holds up no other. */
  async #tolerating(fields: object, signal: AbortSignal, work: () => Promise<void>): Promise<void> {
    await work().catch((error: unknown) => {
      if (!signal.aborted && !hasStatus(error, 409))
        this.#context.log.warn("cannot tell how far the takeover is; will retry", { ...fields, error });
    });
  }
}
