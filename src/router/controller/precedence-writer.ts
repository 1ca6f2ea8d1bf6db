import { GLOBAL_SHARD } from "../../api/ledger.ts";
import type { Logger } from "../../base/log.ts";
import { SECOND } from "../../base/time.ts";
import { clusterRef } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import type { Backlog } from "./task-queue.ts";
import type { HeldPaths } from "./reserved-paths.ts";
import type { Draft, Seniority } from "./route-precedence.ts";

/** A tenant's record is written whole, by the thread that serves requests. So a large one gathers changes first. */
const GATHER_MS_PER_ROUTE = 0.2;

interface Parts {
  log: Logger;
  tenants: Pick<TenantSet, "get">;
  backlog: Backlog;
  seniority: Seniority;
  held: HeldPaths;
  /** Whether we know which triggers the tenant has. */
  isListed: (tenant: string) => boolean;
}

/** Writes the tenants' records of their routes to the ledger. Only the leader runs it. */
export class RouteRecorder {
  readonly #parts: Parts;
  readonly #queue: WorkQueue;
  readonly #gathering = new Set<string>();
  /** The tenants that this term has yet to save for the first time. */
  readonly #unsaved = new Set<string>();
  #drafts = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#queue = new WorkQueue({ reconcile: this.#save, log: parts.log });
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    for (const tenant of this.#parts.seniority.tenants()) this.#unsaved.add(tenant);
    this.#queue.run(leaderSignal, [...this.#unsaved, GLOBAL_SHARD].map(clusterRef));
  }

  saveSoon(tenant: string): void {
    if (this.#gathering.has(tenant)) return;
    this.#gathering.add(tenant);
    const enqueue = () => this.#gathering.delete(tenant) && this.#queue.add(clusterRef(tenant));
    setTimeout(enqueue, this.#parts.seniority.countOf(tenant) * GATHER_MS_PER_ROUTE).unref();
  }

  readonly #save: Reconciler = async ({ name: tenant }, signal) => {
    const { seniority, tenants } = this.#parts;
    if (!seniority.ledger.isSynced || (tenant === GLOBAL_SHARD && this.#unsaved.size > 0))
      return { requeueAfterMs: SECOND };
    if (tenant === GLOBAL_SHARD) await seniority.seal(signal);
    // What has been purged of a former tenant is not written again.
    else if (tenants.get(tenant) ?? seniority.ledger.parts(tenant).length > 0) {
      const isSaved = await seniority.save(tenant, await this.#draft(tenant), signal);
      if (!isSaved) return { requeueAfterMs: SECOND };
    }
    this.#unsaved.delete(tenant);
    return undefined;
  };

  #draft(tenant: string): Promise<Draft> {
    const { backlog, seniority, held, isListed } = this.#parts;
    // If the first list arrives after this line, its triggers are queued behind the draft, which then lacks them.
    const wasListed = isListed(tenant);
    return new Promise((resolve) =>
      backlog.add(tenant, `draft ${this.#drafts++}`, function* () {
        resolve(yield* seniority.compose(tenant, wasListed && isListed(tenant), held.entries(tenant)));
      }),
    );
  }
}
