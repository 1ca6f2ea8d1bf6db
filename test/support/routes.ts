/** Builds HTTPTriggers, routes and route tables for the router's tests. */

import { methodsOf } from "../../src/api/defaults.ts";
import type { HttpTrigger } from "../../src/api/kinds.ts";
import type { Amounts } from "../../src/api/tenants.ts";
import { Metrics } from "../../src/base/metrics.ts";
import type { ConditionState } from "../../src/kube/conditions.ts";
import { TenantLimiter } from "../../src/router/limits/tenant-limiter.ts";
import { RouteTable } from "../../src/router/routing/route-table.ts";
import { parseRoute, type Route } from "../../src/router/routing/route.ts";
import { retentionOf } from "../../src/api/tenants.ts";

export type Spec = Partial<HttpTrigger["spec"]>;

/** Parses `name` or `tenant/name`. */
export function refTo(trigger: string) {
  const [name = "", namespace = "ns"] = trigger.split("/").reverse();
  return { namespace, name };
}

export function triggerWith(trigger: string, spec: Spec) {
  return {
    metadata: { ...refTo(trigger), uid: trigger, resourceVersion: "1" },
    spec: { functionref: { type: "name" as const, name: "f" }, methods: ["GET" as const], ...spec },
  };
}

/** Returns a trigger's route, or the condition that says why it is invalid. */
export function routeFor(
  trigger: string,
  spec: Spec,
  claimedAt = 0,
  inheritedFromFission = false,
): Route | ConditionState {
  const object = triggerWith(trigger, spec);
  const parsed = parseRoute(object);
  const methods = new Map(methodsOf(object).map((method) => [method, { claimedAt, inheritedFromFission }]));
  return parsed.ok ? { ...parsed.value, precedence: methods } : parsed.condition;
}

/** Returns a table in which the triggers were claimed at the times 0, 1 and so on. The first `inherited` are from Fission. */
export function routeTable(triggers: Record<string, Spec>, inherited = 0): RouteTable {
  const table = new RouteTable();
  Object.entries(triggers).forEach(([name, spec], i) =>
    table.set(refTo(name), routeFor(name, spec, i, i < inherited) as Route),
  );
  return table;
}

/** Returns a limiter for which every tenant is active and has this budget. */
export function limiterWith(budget: Amounts, capacity = Infinity): TenantLimiter {
  const placement = { functionNamespace: "", builderNamespace: "", namespaces: [] };
  const tenant = {
    phase: "active" as const,
    budget,
    retention: retentionOf({}, {}),
    allow: {},
    routes: [],
    ...placement,
  };
  return new TenantLimiter(
    { tenants: { get: () => tenant, onChange: () => undefined }, metrics: new Metrics() },
    capacity,
  );
}
