/** Tracks whether this process's watches work for each tenant. The tenant controller reports that as `WatchActive`. */

import { EVERY_TENANT, type WatchReport } from "../api/protocol.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus } from "../kube/client.ts";
import { CLUSTER_SCOPE, type Informer } from "../kube/informer.ts";
import type { KubeObject } from "../kube/objects.ts";

type TrackedInformer = Pick<Informer<KubeObject>, "errorIn" | "isListing" | "onSyncChange">;

/** The part of `TenantSet` that `WatchHealth` reads. */
interface TenantNamespaces {
  names(): string[];
  tenantOf(namespace: string): string;
  namespacesOf(tenant: string): string[];
  hasRoleBindings(namespace: string): boolean;
}

/** A new RoleBinding takes a moment to apply, so a 401 or 403 is reported only if it lasts this long. */
const REPORT_DELAY_MS = SECOND;

export class WatchHealth {
  readonly #tenants: TenantNamespaces;
  readonly #informers: TrackedInformer[] = [];
  #tenantInformer?: TrackedInformer;
  /** The last report of each tenant. A tenant whose state is `unknown`, as during its first list, is left out. */
  readonly #reports = new Map<string, WatchReport>();
  /** The tenants whose repair was requested within the last `REPORT_DELAY_MS`. */
  readonly #repairRequested = new Set<string>();
  readonly #subscribers: Listeners<[WatchReport]>;
  #started = false;

  constructor(tenants: TenantNamespaces, log: Logger) {
    this.#subscribers = new Listeners(log);
    this.#tenants = tenants;
  }

  /** Tracks an informer that watches tenants' namespaces. */
  track(informer: TrackedInformer): void {
    this.#informers.push(informer);
    informer.onSyncChange((namespace) => this.update(this.#tenants.tenantOf(namespace)));
  }

  /** Tracks the informer of the FissionTenants. Its errors are reported for every tenant. */
  trackSource(informer: TrackedInformer): void {
    this.#tenantInformer = informer;
    informer.onSyncChange(() => this.update(EVERY_TENANT));
  }

  /** Call this after the component has created all of its informers. Until then, only errors are reported. */
  start(): void {
    this.#started = true;
    for (const tenant of this.#tenants.names()) this.update(tenant);
  }

  /** Calls `subscriber` with the current reports and then with each change. Returns the function that unsubscribes. */
  subscribe(subscriber: (report: WatchReport) => void): () => void {
    return this.#subscribers.add(
      subscriber,
      [...this.#reports.values()].map((report) => [report]),
    );
  }

  /** Asks the tenant controller to check the tenant's RoleBindings and keys now, because they seem to be damaged. */
  requestRepair(tenant: string): void {
    if (!this.#tenants.hasRoleBindings(tenant) || this.#repairRequested.has(tenant)) return;
    this.#repairRequested.add(tenant);
    setTimeout(() => this.#repairRequested.delete(tenant), REPORT_DELAY_MS).unref();
    this.#subscribers.call({ tenant, state: "suspect" });
  }

  /** Works out the tenant's state again, and tells the subscribers if it has changed. */
  update(tenant: string, hasWaited = false): void {
    const [last, report] = [this.#reports.get(tenant), this.#reportOn(tenant)];
    if (report.state === (last?.state ?? "unknown") && report.message === last?.message) return;
    if (report.state === "refused" && last?.state !== "refused" && !hasWaited)
      return void setTimeout(() => this.update(tenant, true), REPORT_DELAY_MS).unref();
    if (report.state === "unknown") this.#reports.delete(tenant);
    else this.#reports.set(tenant, report);
    this.#subscribers.call(report);
  }

  #reportOn(tenant: string): WatchReport {
    const namespaces = tenant === EVERY_TENANT ? [] : this.#tenants.namespacesOf(tenant);
    const errors =
      tenant === EVERY_TENANT
        ? [this.#tenantInformer?.errorIn(CLUSTER_SCOPE)]
        : this.#informers.flatMap((informer) => namespaces.map((namespace) => informer.errorIn(namespace)));
    const denied = errors.find((error) => hasStatus(error, 401, 403));
    if (denied) return { tenant, state: "refused", message: denied.message };

    const isListing = () =>
      this.#informers.some((informer) => namespaces.some((each) => informer.isListing(each)));
    // A watch that opens later, on demand, does not set the state back to `unknown`.
    const isSynced = this.#reports.get(tenant)?.state === "following" || (this.#started && !isListing());
    return { tenant, state: namespaces.length > 0 && isSynced ? "following" : "unknown" };
  }
}
