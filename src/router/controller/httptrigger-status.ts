/** Writes the `Ready` and `RouteAdmitted` conditions of HTTPTriggers from the route table. Only the leader runs it. */

import type { HttpTrigger } from "../../api/kinds.ts";
import type { RouteAuth } from "../../api/route-auth.ts";
import { debounce } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { Controller, type ReconcileRequest } from "../../kube/controller.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import { claimOf, isServed } from "../routing/route.ts";
import { ROUTE_CONFLICT, routeCondition } from "./decide.ts";
import type { RouteSync } from "./route-sync.ts";
import { NO_TENANT } from "./task-queue.ts";

export interface StatusSources {
  /** Called with each trigger whose admission may have changed. */
  onReconcile: (trigger: Ref) => void;
  /** Returns why no caller can pass this protection, if none can. */
  authProblemOf?: (auth: RouteAuth) => ConditionState | undefined;
}

export function triggerStatusController(
  context: Context,
  routes: RouteSync,
  { onReconcile, authProblemOf }: StatusSources,
) {
  const { table, tasks, triggers, functions } = routes;
  const conflicted = new Map<string, Ref>();

  const reconcile = ({ ref, object: trigger }: ReconcileRequest<HttpTrigger>) => {
    if (tasks.postponeIfBusy(ref.namespace, `status ${ref.name}`, () => controller.enqueue(ref)))
      return undefined;
    conflicted.delete(keyOf(ref));
    onReconcile(ref);
    if (!trigger || !context.tenants.hasRoleBindings(ref.namespace) || !functions.isSynced(ref.namespace))
      return undefined;

    const route = table.get(ref);
    const conflict = isServed(route) ? table.conflictOf(route) : undefined;
    const condition = isServed(route) ? routeCondition(route, conflict) : routes.notServedCondition(trigger);
    if (condition.reason === ROUTE_CONFLICT) conflicted.set(keyOf(ref), ref);
    const isAdmitted = isServed(route) && !conflict;
    const authProblem = isAdmitted && route.auth ? authProblemOf?.(route.auth) : undefined;
    return {
      conditions: { Ready: authProblem ?? condition, RouteAdmitted: condition },
      fields: {
        admittedPath: isAdmitted ? claimOf(trigger) : "",
        admittedMethods: isAdmitted ? [...route.precedence.keys()] : [],
      },
    };
  };
  const controller: Controller<HttpTrigger> = new Controller(context, {
    name: "httptrigger-status",
    for: triggers,
    // A trigger is queued after the table has its change, and not by its watch event.
    predicate: () => false,
    hasSynced: () => true,
    statusWriteRate: new WriteRate(),
    reconcile,
  });

  // Many triggers are queued through the task queue, so that they do not block the event loop.
  const enqueueEach = (key: string, refs: () => Iterable<Ref>) =>
    debounce(() => tasks.forEach(NO_TENANT, key, refs, (ref) => controller.enqueue(ref)));
  const enqueueConflicted = enqueueEach("conflicted", () => [...conflicted.values()]);
  const enqueueAll = enqueueEach("all", function* () {
    for (const trigger of triggers.all()) yield refOf(trigger);
  });
  routes.statusChanges.add((affected) => {
    if (affected === "all") enqueueAll();
    else if (affected === "conflicted") enqueueConflicted();
    else controller.enqueue(affected);
  });
  return controller;
}
