import { methodsOf, targetsOf } from "../api/defaults.ts";
import { HttpTriggers, type Fn, type HttpTrigger } from "../api/kinds.ts";
import { notServed } from "../api/verdicts.ts";
import { ready, stalled, writeStatus, type Verdict } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context } from "../tenancy/component.ts";
import { RouteTable } from "./route-table.ts";
import { claimOf, routeOf } from "./route.ts";

export interface Routing {
  table: RouteTable;
  triggers: Informer<HttpTrigger>;
  /** Every replica keeps the table, but only the leader writes the triggers' conditions. */
  reportStatus(term: AbortSignal): void;
}

/** Keeps a route table in step with the tenants' HTTPTriggers, one trigger at a time. */
export function followTriggers({ kube, log, tenants }: Context, functions: Informer<Fn>): Routing {
  const table = new RouteTable();
  const triggers = tenants.follow(HttpTriggers);
  const calling = triggers.index((trigger) =>
    targetsOf(trigger).map(({ name }) => keyOf({ namespace: namespaceOf(trigger), name })),
  );

  const wantedBy = (trigger: Stored<HttpTrigger>) => {
    const namespace = namespaceOf(trigger);
    if (tenants.serves(namespace)) return routeOf(trigger, (fn) => functions.get(fn) !== undefined);
    return notServed(namespace);
  };

  const verdictOf = (trigger: Stored<HttpTrigger>): Verdict => {
    const route = wantedBy(trigger);
    if ("reason" in route) return route;
    const winner = table.shadowOf(route.trigger)?.trigger;
    if (!winner) return ready("RouteAdmitted", "The route is served.");
    const holder =
      winner.namespace === route.trigger.namespace ? `HTTPTrigger "${winner.name}"` : "Another tenant";
    return stalled(
      "RouteConflict",
      `${holder} already serves ${route.path}. Choose another path, host or method.`,
    );
  };

  const reconcile: Reconciler = async (ref, signal) => {
    const trigger = triggers.get(ref);
    if (!trigger || !tenants.hasRights(ref.namespace) || !functions.isSynced(ref.namespace)) return undefined;
    const verdict = verdictOf(trigger);
    const admitted = verdict.status === "True";
    const fields = {
      admittedPath: admitted ? claimOf(trigger) : "",
      admittedMethods: admitted ? methodsOf(trigger) : [],
    };
    await writeStatus(
      { kube, kind: HttpTriggers, signal },
      trigger,
      {
        Ready: verdict,
        RouteAdmitted: verdict,
      },
      fields,
    );
    return undefined;
  };
  const queue = new WorkQueue({ reconcile, log });

  const update = (ref: Ref) => {
    const trigger = triggers.get(ref);
    const route = trigger && wantedBy(trigger);
    for (const affected of table.set(ref, route && "rank" in route ? route : undefined)) queue.add(affected);
  };
  const updateNamespace = (namespace: string) => triggers.inNamespace(namespace).map(refOf).forEach(update);

  triggers.onChange(({ object }) => update(refOf(object)));
  functions.onChange(({ object, previous, deleted }) => {
    if (deleted || !previous)
      calling(keyOf(refOf(object)))
        .map(refOf)
        .forEach(update);
  });
  functions.onSyncChange(updateNamespace);
  tenants.onChange(updateNamespace);

  return { table, triggers, reportStatus: (term) => queue.run(term, triggers.all().map(refOf)) };
}
