/**
 * Keeps the route table up to date with the tenants' HTTPTriggers. Every router replica runs it, and it writes nothing
 * to the cluster. One event can affect all of a tenant's triggers, so every change goes through the task queue.
 */

import { HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { Listeners } from "../../base/listeners.ts";
import { MINUTE } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { dependencyKeys, type TargetResolver } from "../../component/target-resolver.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { whenSynced, type TenantSet } from "../../tenancy/tenant-set.ts";
import { RouteTable } from "../routing/route-table.ts";
import { routeTargetsOf, type Route } from "../routing/route.ts";
import { canaryStatsFor } from "../telemetry/canary-stats.ts";
import { transformTrigger } from "../transforms.ts";
import { affectedTriggers, decideRoute, hasSameClaim, type RouteDecision } from "./decide.ts";
import { PrecedenceStore } from "./precedence-store.ts";
import { ReservedPaths, type ReservationSettings } from "./reserved-paths.ts";
import { RoutePrecedence } from "./route-precedence.ts";
import { RouteQuota } from "./route-quota.ts";
import { TaskQueue } from "./task-queue.ts";

type Trigger = Stored<HttpTrigger>;

export interface RouteSyncSettings extends ReservationSettings {
  loginPath: string | undefined;
}

export class RouteSync {
  readonly table = new RouteTable();
  readonly tasks: TaskQueue;
  readonly triggers: Informer<HttpTrigger>;
  readonly functions: TargetResolver;
  readonly store: PrecedenceStore;
  readonly precedence: RoutePrecedence;
  readonly reserved: ReservedPaths;
  /** Reports the triggers whose status may be out of date: one, those that have a conflict, or all. */
  readonly statusChanges: Listeners<[affected: Ref | "conflicted" | "all"]>;
  /** Reports a tenant whose record in the ledger may be out of date. */
  readonly precedenceChanges: Listeners<[tenant: string]>;
  readonly #tenants: TenantSet;
  readonly #quota: RouteQuota;
  readonly #loginPath: string | undefined;

  constructor(context: Context, functions: TargetResolver, settings: RouteSyncSettings) {
    this.#tenants = context.tenants;
    this.#quota = new RouteQuota(settings.maxRoutesPerTenant);
    this.#loginPath = settings.loginPath;
    this.functions = functions;
    this.tasks = new TaskQueue(context.log);
    this.statusChanges = new Listeners(context.log);
    this.precedenceChanges = new Listeners(context.log);
    this.store = new PrecedenceStore(context);
    this.precedence = new RoutePrecedence(this.store);
    this.triggers = context.tenants.informerFor(HttpTriggers, transformTrigger);
    this.reserved = new ReservedPaths(this, settings, (tenant, affected) => {
      this.precedenceChanges.call(tenant);
      this.statusChanges.call(affected);
    });
  }

  /** Resolves when the table is complete. Subscribing to an informer replays its objects, so the order matters. */
  async start(): Promise<void> {
    const { triggers, functions, tasks } = this;
    const triggersOf = triggers.index((trigger) =>
      routeTargetsOf(trigger).flatMap(({ fn }) => dependencyKeys(fn)),
    );
    await whenSynced(...functions.informers, triggers, this.store.ledger.informer);

    let isFirstPass = true;
    triggers.onChange(({ object, deleted }) => {
      const ref = refOf(object);
      // A trigger that is deleted with its namespace or its tenant keeps its precedence, because a restore may follow.
      const mayReturn =
        deleted && !(triggers.isSynced(ref.namespace) && this.#tenants.hasRoleBindings(ref.namespace));
      tasks.add(ref.namespace, `trigger ${ref.name}`, () => {
        // Whether a paused route keeps its precedence depends on the other routes, so it waits for `#syncTenant`.
        if (!(isFirstPass && this.precedence.isPaused(object)))
          this.#sync(ref, mayReturn ? object : undefined);
      });
    });
    await tasks.whenEmpty();

    functions.onDependencyChange((key, tenant) => {
      if (!isFirstPass && triggersOf.has(key))
        tasks.forEach(tenant, `function ${key}`, () => triggersOf(key), this.#syncIfExists);
    });
    isFirstPass = false;
    functions.onSyncChange((tenant) => this.#syncTenant(tenant));
    this.#watchTenants();
    this.#watchLedger();
    await tasks.whenEmpty();

    for (const tenant of this.#quota.start()) this.#admitWaiting(tenant);
    await tasks.whenEmpty();
    this.precedence.isStarting = false;
  }

  /** Returns why a trigger has no route that is served. If nothing else is wrong, its tenant has too many routes. */
  notServedCondition(trigger: Trigger): ConditionState {
    return this.#decide(trigger).condition ?? this.#quota.exceededCondition;
  }

  #watchTenants(): void {
    const tenants = this.#tenants;
    // An entry stays after its tenant is removed, as the tenant's reserved paths do.
    const identities = new Map<string, string | undefined>();
    tenants.identities.onChange((tenant) => {
      const [previous, { current: present, latest }] = [
        identities.get(tenant),
        tenants.identities.of(tenant),
      ];
      identities.set(tenant, present);
      // A new tenant with an old name starts with nothing. A restored or reclaimed one gets its precedence from the ledger.
      if (previous && previous !== present && present === latest)
        this.tasks.add(tenant, "reset", () => this.#resetTenant(tenant));
    });
    tenants.onChange((tenant) => {
      this.#syncTenant(tenant);
      // The delay gives the leader time to record that the tenant's routes are paused.
      if (!tenants.get(tenant))
        setTimeout(() => tenants.get(tenant) ?? this.precedence.forget(tenant), MINUTE).unref();
      const claims = tenants.serves(tenant) ? (tenants.get(tenant)?.routes ?? []) : [];
      if (this.table.claims.set(tenant, claims)) this.statusChanges.call("all");
    });
  }

  #watchLedger(): void {
    const { table, store } = this;
    table.sharedBefore = store.sharedBefore;
    store.ledger.onChange((tenant) => {
      if (table.sharedBefore !== store.sharedBefore) this.statusChanges.call("all");
      table.sharedBefore = store.sharedBefore;
      this.tasks.add(tenant, "ledger", () => this.#applyLedger(tenant));
    });
  }

  *#applyLedger(tenant: string): Generator {
    yield* this.store.pruneExpired(tenant);
    for (const trigger of this.triggers.inNamespace(tenant))
      yield this.precedence.differsFromLedger(refOf(trigger)) && this.#syncIfExists(trigger);
    yield* this.reserved.restore(tenant);
    this.precedenceChanges.call(tenant);
  }

  *#resetTenant(tenant: string): Generator {
    for (const bucket of [...this.table.bucketsOf(tenant)])
      for (const { trigger } of [...bucket.routes]) yield this.table.set(trigger, undefined);
    this.precedence.forget(tenant);
    yield* this.reserved.releaseAll(tenant);
    this.#syncTenant(tenant);
  }

  #syncTenant(tenant: string): void {
    this.tasks.forEach(tenant, "tenant", () => this.triggers.inNamespace(tenant), this.#syncIfExists);
  }

  #admitWaiting(tenant: string): void {
    const waiting = () => this.#quota.nextWaiting(tenant);
    this.tasks.forEach(tenant, "quota", waiting, (ref) => this.#sync(ref));
  }

  /** A trigger that has been deleted since it was listed is skipped, because its deletion has its own task. */
  readonly #syncIfExists = (trigger: Trigger) =>
    this.triggers.get(refOf(trigger)) && this.#sync(refOf(trigger));

  /** Updates one trigger's route. `mayReturn` is the trigger if it has been deleted but must keep its precedence. */
  #sync(ref: Ref, mayReturn?: Trigger): void {
    const { table, precedence } = this;
    const [trigger, before, latest] = [this.triggers.get(ref), table.get(ref), this.store.latest];
    const route = trigger ? this.#admit(trigger, before) : this.#releaseQuota(ref);
    const paused = route ? undefined : (trigger ?? mayReturn);
    if (paused) precedence.pause(paused, before !== undefined);
    else if (!trigger) precedence.release(ref);
    table.set(ref, route);
    for (const key of [route, before]) {
      const bucket = key && table.bucketOf(ref.namespace, key);
      if (bucket) this.reserved.update(bucket);
    }

    this.statusChanges.call(ref);
    const affected = affectedTriggers(before, route, latest);
    if (affected !== "none") this.statusChanges.call(affected);
    if (!trigger || !hasSameClaim(before, route)) this.precedenceChanges.call(ref.namespace);
  }

  #decide(trigger: Trigger): RouteDecision {
    const tenant = namespaceOf(trigger);
    return decideRoute(trigger, {
      isTenantServed: this.#tenants.serves(tenant),
      allowsCatchAll: Boolean(this.#tenants.get(tenant)?.allow.catchAllRoutes),
      loginPath: this.#loginPath,
      missingCondition: (target) => this.functions.missingCondition(target),
      wasServed: () => this.precedence.wasServed(trigger),
      current: this.table.get(refOf(trigger)),
    });
  }

  /** Counts the trigger against its tenant's quota, claims its precedence, and returns its route if it gets one. */
  #admit(trigger: Trigger, before: Route | undefined): Route | undefined {
    const decision = this.#decide(trigger);
    if (decision.action === "reject") return this.#releaseQuota(refOf(trigger));
    if (!this.#quota.admit(trigger)) return undefined;
    const { route } = decision;
    const wasTakenAfter = (time: number) => this.table.wasTakenAfter(namespaceOf(trigger), route, time);
    const methods = this.precedence.claim(trigger, decision.action === "serve", wasTakenAfter);
    if (methods.size === 0) return this.#releaseQuota(refOf(trigger));
    const weights = Object.fromEntries(route.targets.map(({ fn, weight }) => [fn.name, weight]));
    return { ...route, precedence: methods, canaryStats: canaryStatsFor(weights, before?.canaryStats) };
  }

  #releaseQuota(ref: Ref): undefined {
    if (this.#quota.release(ref)) this.#admitWaiting(ref.namespace);
  }
}
