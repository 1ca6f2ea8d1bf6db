/** Groups one tenant's routes that have the same host and path. Tenants compete for a request with their buckets. */

import { compareText, getOrCreate } from "../../base/data.ts";
import { comparePrecedence, type MethodPrecedence, type Precedence } from "./precedence.ts";
import type { Route, RouteKey } from "./route.ts";

/** Compares two routes of one tenant that both have `method`: by precedence, and then by name. */
export function compareRoutes(a: Route, b: Route, method: string): number {
  const [ofA, ofB] = [a.precedence.get(method), b.precedence.get(method)];
  return (ofA && ofB && comparePrecedence(ofA, ofB)) || compareText(a.trigger.name, b.trigger.name);
}

/** A bucket keeps its precedence for a while after its last route is deleted. See `ReservedPaths`. */
export class RouteBucket {
  readonly tenant: string;
  readonly key: RouteKey;
  readonly routes = new Set<Route>();
  /** Since when the tenant has had each method on this host and path. */
  readonly methods: MethodPrecedence = new Map();
  /** Since when the tenant has had the path. Only the route table changes it, because its index is sorted by it. */
  first: Precedence;
  #oldestByMethod: Map<string, Route | null> | undefined;

  constructor(tenant: string, { kind, host, path, template, isCatchAll }: RouteKey, first: Precedence) {
    this.tenant = tenant;
    this.key = { kind, host, path, template, isCatchAll };
    this.first = first;
  }

  set(route: Route, present: boolean): void {
    if (present) this.routes.add(route);
    else this.routes.delete(route);
    this.#oldestByMethod = undefined;
  }

  /** Returns the oldest route that serves the method. The result is cached, so duplicates do not slow a request. */
  oldestRoute(method: string): Route | undefined {
    const find = () =>
      [...this.routes]
        .filter((route) => route.precedence.has(method) && route.targets.length > 0)
        .sort((a, b) => compareRoutes(a, b, method))[0] ?? null;
    return getOrCreate((this.#oldestByMethod ??= new Map<string, Route | null>()), method, find) ?? undefined;
  }

  /** Returns the methods that the bucket has had, and that none of its routes lists now. */
  unusedMethods(): string[] {
    const unused = new Set(this.methods.keys());
    for (const route of this.routes) {
      for (const method of route.precedence.keys()) unused.delete(method);
      if (unused.size === 0) break;
    }
    return [...unused];
  }
}
