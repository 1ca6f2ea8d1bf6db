import { targetsOf } from "../api/defaults.ts";
import { HttpTriggers, type Fn, type HttpTrigger } from "../api/kinds.ts";
import { WHOLE_INSTALL } from "../api/ledger.ts";
import { notServed } from "../api/verdicts.ts";
import { coalesced, SECOND } from "../base/time.ts";
import { ready, stalled, writeStatus, type Verdict } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { clusterRef, keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { Exposer, type ExposureSettings } from "./exposure/exposer.ts";
import { RouteCap } from "./route-cap.ts";
import { RouteTable, type Loss } from "./route-table.ts";
import { claimOf, routeOf, type Route } from "./route.ts";
import { Seniority } from "./seniority.ts";
import { tallyFor } from "./tally.ts";
import { trimTrigger } from "./trim.ts";

const CONFLICT = "RouteConflict";

/** A tenant's record is written whole, by the thread that serves requests. So a large one gathers changes first. */
const GATHER_MS_PER_ROUTE = 0.2;

export interface RoutingSettings {
  /** A path that the router keeps for itself, beyond those that the CRD refuses. */
  loginPath: string | undefined;
  exposure: ExposureSettings;
  maxRoutesPerTenant: number;
}

export interface Routing {
  table: RouteTable;
  /** Every replica keeps the table, but only the leader writes conditions, the ledger and Ingresses. */
  lead(term: AbortSignal): void;
}

/** Keeps a route table in step with the tenants' HTTPTriggers, one trigger at a time. Resolves once it is complete. */
export async function followTriggers(
  context: Context,
  functions: Informer<Fn>,
  { loginPath, exposure, maxRoutesPerTenant }: RoutingSettings,
): Promise<Routing> {
  const { kube, log, tenants } = context;
  const table = new RouteTable();
  const cap = new RouteCap(maxRoutesPerTenant);
  const seniority = new Seniority(context);
  const triggers = tenants.follow(HttpTriggers, trimTrigger);
  const calling = triggers.index((trigger) =>
    targetsOf(trigger).map(({ name }) => keyOf({ namespace: namespaceOf(trigger), name })),
  );
  const losers = new Map<string, Ref>();
  await whenSynced(functions, triggers, seniority.ledger.informer);

  const isComplete = (tenant: string) =>
    tenants.hasRights(tenant) && triggers.isSynced(tenant) && functions.isSynced(tenant);
  const exposer = new Exposer(context, { table, triggers, isComplete }, exposure);

  const wantedBy = (trigger: Stored<HttpTrigger>) => {
    const { prefix, relativeurl } = trigger.spec;
    if (!tenants.serves(namespaceOf(trigger))) return notServed(namespaceOf(trigger));
    if (!prefix && relativeurl === loginPath)
      return stalled("RouteNotOwned", `${loginPath} is where callers log in. Choose another path.`);
    return routeOf(trigger, (fn) => functions.get(fn) !== undefined);
  };

  const report: Reconciler = async (ref, signal) => {
    const [trigger, route] = [triggers.get(ref), table.get(ref)];
    losers.delete(keyOf(ref));
    exposer.consider(ref);
    if (!trigger || !tenants.hasRights(ref.namespace) || !functions.isSynced(ref.namespace)) return undefined;
    const loss = route && table.lossOf(route);
    const outcome = route ? verdictOn(route, loss) : wantedBy(trigger);
    const verdict = "reason" in outcome ? outcome : cap.refusal;
    if (verdict.reason === CONFLICT) losers.set(keyOf(ref), ref);
    const admitted = route && !loss;
    const fields = {
      admittedPath: admitted ? claimOf(trigger) : "",
      admittedMethods: admitted ? [...route.since.keys()] : [],
    };
    await writeStatus(
      { kube, kind: HttpTriggers, signal },
      trigger,
      { Ready: verdict, RouteAdmitted: verdict },
      fields,
    );
    return undefined;
  };

  const unsaved = new Set<string>();
  const save: Reconciler = async ({ name: tenant }, signal) => {
    if (!seniority.ledger.isSynced || (tenant === WHOLE_INSTALL && unsaved.size > 0))
      return { againInMs: SECOND };
    await (tenant === WHOLE_INSTALL
      ? seniority.seal(signal)
      : seniority.save(tenant, triggers.isSynced(tenant), signal));
    unsaved.delete(tenant);
    return undefined;
  };

  const [statusQueue, ledgerQueue] = [
    new WorkQueue({ reconcile: report, log }),
    new WorkQueue({ reconcile: save, log }),
  ];
  const gathering = new Set<string>();
  const saveSoon = (tenant: string) => {
    if (gathering.has(tenant)) return;
    gathering.add(tenant);
    const enqueue = () => gathering.delete(tenant) && ledgerQueue.add(clusterRef(tenant));
    setTimeout(enqueue, seniority.countOf(tenant) * GATHER_MS_PER_ROUTE).unref();
  };
  const reportAll = coalesced(() => triggers.all().forEach((trigger) => statusQueue.add(refOf(trigger))));

  const fillPlaces = (tenant: string) => {
    for (const ref of cap.nextInLine(tenant)) update(ref);
  };

  const admit = (ref: Ref, trigger: Stored<HttpTrigger> | undefined) => {
    const wanted = trigger && wantedBy(trigger);
    if (trigger && wanted && "path" in wanted) return cap.admit(trigger) ? wanted : undefined;
    // Not at once: many may be losing their routes together, as when their function goes.
    if (cap.release(ref)) queueMicrotask(() => fillPlaces(ref.namespace));
    return undefined;
  };

  const update = (ref: Ref, deleted?: Stored<HttpTrigger>): void => {
    const [trigger, before, newest] = [triggers.get(ref), table.get(ref), seniority.latest];
    const wanted = admit(ref, trigger);
    const route =
      trigger && wanted
        ? {
            ...wanted,
            tally: tallyFor(wanted, before?.tally),
            since: seniority.hold(trigger, (time) => table.wasTakenAfter(wanted, time)),
          }
        : undefined;
    // A trigger that goes with its namespace has not been given up, and a restore may bring it back.
    const withNamespace =
      triggers.isSynced(ref.namespace) && !tenants.hasRights(ref.namespace) ? deleted : undefined;
    const idle = route ? undefined : (trigger ?? withNamespace);
    if (idle) seniority.pause(idle, before !== undefined);
    else if (!trigger) seniority.release(ref, triggers.isSynced(ref.namespace));
    table.set(ref, route);
    statusQueue.add(ref);
    if (trigger && standingOf(before) === standingOf(route)) return;
    saveSoon(ref.namespace);
    // A new route is the last in line and changes nothing for any other. A restored one takes its old place.
    const gained = [...(route?.since ?? [])].filter(([method, since]) => before?.since.get(method) !== since);
    if (gained.some(([, since]) => since <= newest)) reportAll();
    else if (before) losers.forEach((loser) => statusQueue.add(loser));
  };
  const updateTenant = (tenant: string) =>
    triggers
      .inNamespace(tenant)
      .map(refOf)
      .forEach((ref) => update(ref));

  triggers.onChange(({ object, deleted }) => update(refOf(object), deleted ? object : undefined));
  functions.onChange(({ object, previous, deleted }) => {
    if (deleted || !previous)
      calling(keyOf(refOf(object)))
        .map(refOf)
        .forEach((ref) => update(ref));
  });
  functions.onSyncChange((tenant) => {
    updateTenant(tenant);
    exposer.reconsider(tenant);
  });
  tenants.onChange((tenant) => {
    updateTenant(tenant);
    if (!tenants.get(tenant)) seniority.forget(tenant);
    if (table.owners.set(tenant, tenants.serves(tenant) ? (tenants.get(tenant)?.routes ?? []) : []))
      reportAll();
  });
  seniority.ledger.onChange((tenant) => {
    const outdated = triggers
      .inNamespace(tenant)
      .filter(({ metadata }) => seniority.isOutdated(tenant, metadata.name));
    outdated.map(refOf).forEach((ref) => update(ref));
    saveSoon(tenant);
  });
  cap.start().forEach(fillPlaces);
  seniority.start();

  return {
    table,
    lead(term) {
      exposer.lead(term);
      statusQueue.run(term, triggers.all().map(refOf));
      for (const tenant of seniority.tenants()) unsaved.add(tenant);
      ledgerQueue.run(term, [...unsaved, WHOLE_INSTALL].map(clusterRef));
    },
  };
}

function standingOf(route: Route | undefined): string {
  return route ? JSON.stringify([route.kind, route.host, route.path, ...route.since]) : "";
}

function verdictOn({ trigger, host, path, cors }: Route, loss: Loss | undefined): Verdict {
  if (!loss && cors?.problem)
    return stalled("InvalidCorsConfig", `No origin is allowed until corsConfig is mended: ${cors.problem}`);
  if (!loss) return ready("RouteAdmitted", "The route is served.");
  if (loss === "owned")
    return stalled(
      "RouteNotOwned",
      `${host}${path} has been given to another tenant. Choose another host or path.`,
    );
  const { namespace, name } = loss.to.trigger;
  const holder = namespace === trigger.namespace ? `HTTPTrigger "${name}"` : "Another tenant";
  return stalled(
    CONFLICT,
    `${holder} already serves ${loss.method} ${host}${path}. Choose another path or method, or ask to be given this one.`,
  );
}
