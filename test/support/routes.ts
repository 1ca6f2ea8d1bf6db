import { methodsOf } from "../../src/api/defaults.ts";
import type { HttpTrigger } from "../../src/api/kinds.ts";
import type { Amounts } from "../../src/api/tenants.ts";
import { Metrics } from "../../src/base/metrics.ts";
import { Gate } from "../../src/router/limits/tenant-limiter.ts";
import { RouteTable } from "../../src/router/routing/route-table.ts";
import { routeOf, type Route } from "../../src/router/routing/route.ts";

export type Spec = Partial<HttpTrigger["spec"]>;

/** A trigger is named `name`, or `tenant/name`. */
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

export function wanted(trigger: string, spec: Spec, since = 0) {
  const object = triggerWith(trigger, spec);
  const route = routeOf(object, () => true);
  return "path" in route
    ? { ...route, since: new Map(methodsOf(object).map((method) => [method, since])) }
    : route;
}

/** The triggers are created in the order given, the first at `from`. */
export function routeTable(triggers: Record<string, Spec>, from = 0): RouteTable {
  const table = new RouteTable();
  Object.entries(triggers).forEach(([name, spec], i) =>
    table.set(refTo(name), wanted(name, spec, from + i) as Route),
  );
  return table;
}

/** Every tenant is active, and has this budget. */
export function gateWith(budget: Amounts, capacity = Infinity): Gate {
  const placement = { functionNamespace: "", builderNamespace: "", namespaces: [] };
  const tenant = { phase: "active" as const, budget, allow: {}, routes: [], ...placement };
  return new Gate(
    { tenants: { get: () => tenant, onChange: () => undefined }, metrics: new Metrics() },
    capacity,
  );
}
