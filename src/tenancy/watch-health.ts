import { EVERY_TENANT, type WatchReport } from "../api/protocol.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus } from "../kube/client.ts";
import { CLUSTER_SCOPE, type Informer } from "../kube/informer.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { TenantSet } from "./tenant-set.ts";

type Watched = Pick<Informer<KubeObject>, "errorIn" | "isListing" | "onSyncChange">;

/** A new RoleBinding takes a moment to apply, so only a refusal that lasts this long is reported. */
const SETTLING_MS = SECOND;

const FOLLOWING = "";

/** Whether this process follows each tenant, for the tenant controller to put into `WatchActive`. */
export class WatchHealth {
  readonly #tenants: TenantSet;
  readonly #informers: Watched[] = [];
  #source?: Watched;
  /** By tenant: the API server's refusal, or `FOLLOWING`. A tenant that is still being listed is absent. */
  readonly #states = new Map<string, string>();
  readonly #suspected = new Set<string>();
  readonly #subscribers: Listeners<[WatchReport]>;
  #started = false;

  constructor(tenants: TenantSet, log: Logger) {
    this.#subscribers = new Listeners(log);
    this.#tenants = tenants;
  }

  track(informer: Watched): void {
    this.#informers.push(informer);
    informer.onSyncChange((namespace) => this.assess(this.#tenants.tenantOf(namespace)));
  }

  /** The watch of the FissionTenants themselves. */
  trackSource(informer: Watched): void {
    this.#source = informer;
    informer.onSyncChange(() => this.assess(EVERY_TENANT));
  }

  /** Call it once the component has made all of its informers. Until then, only refusals are known. */
  start(): void {
    this.#started = true;
    for (const tenant of this.#tenants.names()) this.assess(tenant);
  }

  /** Gives the present states, and then each change, until the function that it returns is called. */
  subscribe(subscriber: (report: WatchReport) => void): () => void {
    return this.#subscribers.add(
      subscriber,
      [...this.#states.keys()].map((tenant) => [this.#reportOn(tenant)]),
    );
  }

  /** Something suggests that the tenant's bindings or keys are damaged, so the controller should look now. */
  requestRepair(tenant: string): void {
    if (!this.#tenants.hasRoleBindings(tenant) || this.#suspected.has(tenant)) return;
    this.#suspected.add(tenant);
    setTimeout(() => this.#suspected.delete(tenant), SETTLING_MS).unref();
    this.#subscribers.call({ tenant, state: "suspect" });
  }

  assess(tenant: string, settled = false): void {
    const [before, now] = [this.#states.get(tenant), this.#stateOf(tenant)];
    if (now === before) return;
    if (now && !before && !settled)
      return void setTimeout(() => this.assess(tenant, true), SETTLING_MS).unref();
    if (now === undefined) this.#states.delete(tenant);
    else this.#states.set(tenant, now);
    this.#subscribers.call(this.#reportOn(tenant));
  }

  #stateOf(tenant: string): string | undefined {
    const refusalIn = (informers: Watched[], namespaces: string[]) =>
      informers
        .flatMap((informer) => namespaces.map((namespace) => informer.errorIn(namespace)))
        .find((error) => hasStatus(error, 401, 403))?.message;
    if (tenant === EVERY_TENANT) return this.#source && refusalIn([this.#source], [CLUSTER_SCOPE]);

    const namespaces = this.#tenants.namespacesOf(tenant);
    const refusal = refusalIn(this.#informers, namespaces);
    if (refusal || namespaces.length === 0) return refusal;
    // Watches that open later, on demand, do not take it back.
    if (this.#states.get(tenant) === FOLLOWING) return FOLLOWING;
    const listing = this.#informers.some((informer) => namespaces.some((each) => informer.isListing(each)));
    return this.#started && !listing ? FOLLOWING : undefined;
  }

  #reportOn(tenant: string): WatchReport {
    const state = this.#states.get(tenant);
    if (state === undefined) return { tenant, state: "unknown" };
    return state === FOLLOWING
      ? { tenant, state: "following" }
      : { tenant, state: "refused", message: state };
  }
}
