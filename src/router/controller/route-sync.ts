import { targetsOf } from "../../api/defaults.ts";
import { HttpTriggers, type Fn, type HttpTrigger } from "../../api/kinds.ts";
import { isCatchAll } from "../../api/routes.ts";
import { notServed } from "../../api/conditions.ts";
import { debounce, MINUTE } from "../../base/time.ts";
import { stalled, writeStatus } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import type { Context } from "../../component/context.ts";
import { whenSynced } from "../../tenancy/tenant-set.ts";
import { Backlog, NO_TENANT } from "./task-queue.ts";
import { Exposer, type ExposureSettings } from "../ingress/controller.ts";
import { HeldPaths, type HoldSettings } from "./reserved-paths.ts";
import { RouteCap } from "./route-quota.ts";
import { RouteRecorder } from "./precedence-writer.ts";
import { catchAllRefusal, CONFLICT, verdictOn } from "./httptrigger-status.ts";
import { RouteTable } from "../routing/route-table.ts";
import { askedBy, claimOf, isServed, targetProblem, type Route } from "../routing/route.ts";
import { Seniority } from "./route-precedence.ts";
import { tallyFor } from "../telemetry/canary-stats.ts";
import { trimTrigger } from "../transforms.ts";

type Trigger = Stored<HttpTrigger>;

export interface RoutingSettings extends HoldSettings {
  /** A path that the router keeps for itself, beyond those that the CRD refuses. */
  loginPath: string | undefined;
  exposure: ExposureSettings;
}

export interface Routing {
  table: RouteTable;
  /** Every replica keeps the table, but only the leader writes conditions, the ledger and Ingresses. */
  onStartedLeading(leaderSignal: AbortSignal): void;
}

/**
 * Keeps a route table in step with the tenants' HTTPTriggers, one trigger at a time. One event can concern all of a
 * tenant's, so every change goes through a backlog. Resolves once the table is complete.
 */
export async function followTriggers(
  context: Context,
  functions: Informer<Fn>,
  settings: RoutingSettings,
): Promise<Routing> {
  const { kube, log, tenants } = context;
  const { loginPath } = settings;
  const [table, backlog] = [new RouteTable(), new Backlog(log)];
  const cap = new RouteCap(settings.maxRoutesPerTenant);
  const seniority = new Seniority(context);
  const triggers = tenants.informerFor(HttpTriggers, trimTrigger);
  const calling = triggers.index((trigger) =>
    targetsOf(trigger).map(({ name }) => keyOf({ namespace: namespaceOf(trigger), name })),
  );
  const losers = new Map<string, Ref>();
  await whenSynced(functions, triggers, seniority.ledger.informer);

  const isListed = (tenant: string) => triggers.isSynced(tenant);
  const isComplete = (tenant: string) =>
    tenants.hasRoleBindings(tenant) && isListed(tenant) && functions.isSynced(tenant);
  const exposer = new Exposer(context, { table, triggers, backlog, isComplete }, settings.exposure);
  const held = new HeldPaths(
    {
      table,
      backlog,
      seniority,
      isAwaited: (tenant) => !isListed(tenant) && seniority.isRestoring(tenant),
      onChange(tenant, how) {
        recorder.saveSoon(tenant);
        (how === "released" ? reportLosers : reportAll)();
      },
    },
    settings,
  );
  const recorder: RouteRecorder = new RouteRecorder({ log, backlog, seniority, held, isListed, tenants });

  const refusalOf = (trigger: Trigger) => {
    const [tenant, { prefix, relativeurl }] = [namespaceOf(trigger), trigger.spec];
    if (!tenants.serves(tenant)) return notServed(tenant);
    if (!prefix && relativeurl === loginPath)
      return stalled("RouteNotOwned", `${loginPath} is where callers log in. Choose another path.`);
    const needsGrant = isCatchAll(trigger.spec) && !tenants.get(tenant)?.allow.catchAllRoutes;
    return needsGrant ? catchAllRefusal(tenant) : undefined;
  };
  const problemOf = (trigger: Trigger) => targetProblem(trigger, (fn) => functions.get(fn) !== undefined);

  const rate = new WriteRate();
  const report: Reconciler = async (ref, signal) => {
    if (backlog.postpone(ref.namespace, `report ${ref.name}`, () => statusQueue.add(ref))) return undefined;
    const [trigger, route] = [triggers.get(ref), table.get(ref)];
    losers.delete(keyOf(ref));
    exposer.consider(ref);
    if (!trigger || !tenants.hasRoleBindings(ref.namespace) || !functions.isSynced(ref.namespace))
      return undefined;
    const loss = isServed(route) ? table.lossOf(route) : undefined;
    const outcome = isServed(route)
      ? verdictOn(route, loss)
      : (refusalOf(trigger) ?? problemOf(trigger) ?? askedBy(trigger));
    const verdict = "reason" in outcome ? outcome : cap.refusal;
    if (verdict.reason === CONFLICT) losers.set(keyOf(ref), ref);
    const admitted = isServed(route) && !loss;
    const fields = {
      admittedPath: admitted ? claimOf(trigger) : "",
      admittedMethods: admitted ? [...route.since.keys()] : [],
    };
    await writeStatus(
      { kube, kind: HttpTriggers, signal, rate },
      trigger,
      { Ready: verdict, RouteAdmitted: verdict },
      fields,
    );
    return undefined;
  };
  const statusQueue: WorkQueue = new WorkQueue({ reconcile: report, log });
  const reportEach = (key: string, refs: () => Iterable<Ref>) =>
    debounce(() => backlog.forEach(NO_TENANT, key, refs, (ref) => statusQueue.add(ref)));
  const reportLosers = reportEach("losers", () => [...losers.values()]);
  const reportAll = reportEach("all", function* () {
    for (const trigger of triggers.all()) yield refOf(trigger);
  });

  const fillPlaces = (tenant: string) =>
    backlog.forEach(tenant, "places", () => cap.nextInLine(tenant), update);

  /** One whose Function is missing has a route only if it has been served, and keeps it with no targets. */
  const routeFor = (trigger: Trigger, before: Route | undefined): Route | undefined => {
    const [tenant, canServe] = [namespaceOf(trigger), !problemOf(trigger)];
    const asked = refusalOf(trigger) ?? askedBy(trigger, before);
    if ("reason" in asked || !(canServe || seniority.knows(trigger))) return vacate(refOf(trigger));
    if (!cap.admit(trigger)) return undefined;
    const since = seniority.hold(trigger, canServe, (time) => table.wasTakenAfter(tenant, asked, time));
    if (since.size === 0) return vacate(refOf(trigger));
    const targets = canServe ? asked.targets : [];
    return { ...asked, targets, since, tally: tallyFor({ targets }, before?.tally) };
  };
  const vacate = (ref: Ref) => void (cap.release(ref) && fillPlaces(ref.namespace));

  /** `mayReturn` is a trigger that has gone without being given up. */
  const update = (ref: Ref, mayReturn?: Trigger): void => {
    const [trigger, before, newest] = [triggers.get(ref), table.get(ref), seniority.latest];
    const route = trigger ? routeFor(trigger, before) : vacate(ref);
    const idle = route ? undefined : (trigger ?? mayReturn);
    if (idle) seniority.pause(idle, before !== undefined);
    else if (!trigger) seniority.release(ref);
    table.set(ref, route);
    for (const place of [route, before]) {
      const slot = place && table.slotOf(ref.namespace, place);
      if (slot) held.note(slot);
    }
    statusQueue.add(ref);
    if (isServed(before) !== isServed(route)) reportLosers();
    if (trigger && standingOf(before) === standingOf(route)) return;
    recorder.saveSoon(ref.namespace);
    // A new route is the last in line and changes nothing for any other. A restored one takes its old place.
    const gained = [...(route?.since ?? [])].filter(([method, since]) => before?.since.get(method) !== since);
    if (gained.some(([, since]) => since <= newest)) reportAll();
    else if (before) reportLosers();
  };

  /** One that has been deleted meanwhile has its own turn. */
  const revisit = (trigger: Trigger) => triggers.get(refOf(trigger)) && update(refOf(trigger));
  const updateTenant = (tenant: string) =>
    backlog.forEach(tenant, "tenant", () => triggers.inNamespace(tenant), revisit);

  let isStarting = true;
  triggers.onChange(({ object, deleted }) => {
    const ref = refOf(object);
    // A trigger that goes with its namespace or its tenant has not been given up, and a restore may bring it back.
    const mayReturn = deleted && !(isListed(ref.namespace) && tenants.hasRoleBindings(ref.namespace));
    backlog.add(ref.namespace, `trigger ${ref.name}`, () => {
      // Whether a paused route keeps its place depends on the others, so at our start it waits for `updateTenant`.
      if (!(isStarting && seniority.isPaused(object))) update(ref, mayReturn ? object : undefined);
    });
  });
  await backlog.whenEmpty();

  functions.onChange(({ object, previous, deleted }) => {
    const key = keyOf(refOf(object));
    if (!isStarting && (deleted || !previous) && calling.has(key))
      backlog.forEach(namespaceOf(object), `function ${key}`, () => calling(key), revisit);
  });
  isStarting = false;
  functions.onSyncChange((tenant) => {
    updateTenant(tenant);
    exposer.reconsider(tenant);
  });
  /** By name. It outlasts the tenant, as its held paths do. */
  const identities = new Map<string, string | undefined>();
  const startAnew = function* (tenant: string) {
    for (const slot of [...table.slotsOf(tenant)])
      for (const { trigger } of [...slot.routes]) yield table.set(trigger, undefined);
    seniority.forget(tenant);
    yield* held.releaseAll(tenant);
    updateTenant(tenant);
  };
  tenants.identities.onChange((tenant) => {
    const [before, { present, latest }] = [identities.get(tenant), tenants.identities.of(tenant)];
    identities.set(tenant, present);
    // A new tenant of the name. One that is restored or reclaimed gets its standing from the ledger.
    if (before && before !== present && present === latest)
      backlog.add(tenant, "anew", () => startAnew(tenant));
  });
  tenants.onChange((tenant) => {
    updateTenant(tenant);
    // Not at once, since the leader has yet to record that its routes are paused.
    if (!tenants.get(tenant))
      setTimeout(() => tenants.get(tenant) ?? seniority.forget(tenant), MINUTE).unref();
    if (table.owners.set(tenant, tenants.serves(tenant) ? (tenants.get(tenant)?.routes ?? []) : []))
      reportAll();
  });
  table.sharedBefore = seniority.sharedBefore;
  seniority.ledger.onChange((tenant) => {
    if (table.sharedBefore !== seniority.sharedBefore) reportAll();
    table.sharedBefore = seniority.sharedBefore;
    backlog.add(tenant, "record", function* () {
      yield* seniority.dropLapsed(tenant);
      for (const trigger of triggers.inNamespace(tenant))
        yield seniority.isOutdated(tenant, trigger.metadata.name) && revisit(trigger);
      yield* held.restore(tenant);
      recorder.saveSoon(tenant);
    });
  });
  await backlog.whenEmpty();
  cap.start().forEach(fillPlaces);
  await backlog.whenEmpty();
  seniority.start();

  return {
    table,
    onStartedLeading(leaderSignal) {
      exposer.onStartedLeading(leaderSignal);
      statusQueue.run(leaderSignal, []);
      reportAll();
      recorder.onStartedLeading(leaderSignal);
    },
  };
}

function standingOf(route: Route | undefined): string {
  return route ? JSON.stringify([route.kind, route.host, route.path, ...route.since]) : "";
}
