import { compareText, getOrCreate } from "../../base/data.ts";
import type { Place, Route } from "./route.ts";

/** Since when a tenant has had a place, and each of these methods there. */
export interface Tenure {
  first: number;
  since: Map<string, number>;
}

/** Orders one tenant's routes by how long they have had a method. */
export function bySeniority(method: string): (a: Route, b: Route) => number {
  const since = (route: Route) => route.since.get(method) ?? Infinity;
  return (a, b) => since(a) - since(b) || compareText(a.trigger.name, b.trigger.name);
}

/** One tenant's routes with the same kind, host and path. It outlasts them for a while, and so does its tenure. */
export class Slot implements Tenure {
  readonly tenant: string;
  readonly place: Place;
  readonly routes = new Set<Route>();
  readonly since = new Map<string, number>();
  /** Only the table changes it, since its index is in this order. */
  first = Infinity;
  #fronts: Map<string, Route | null> | undefined;

  constructor(tenant: string, { kind, host, path, template, isCatchAll }: Place) {
    this.tenant = tenant;
    this.place = { kind, host, path, template, isCatchAll };
  }

  set(route: Route, present: boolean): void {
    if (present) this.routes.add(route);
    else this.routes.delete(route);
    this.#fronts = undefined;
  }

  /** The earliest route that serves the method. No other can win, so no number of them slows a request. */
  front(method: string): Route | undefined {
    const earliest = () =>
      [...this.routes]
        .filter(({ since, targets }) => since.has(method) && targets.length > 0)
        .sort(bySeniority(method))[0] ?? null;
    return getOrCreate((this.#fronts ??= new Map<string, Route | null>()), method, earliest) ?? undefined;
  }

  /** The methods that it has had, and that none of its routes lists any more. */
  unusedMethods(): string[] {
    const unused = new Set(this.since.keys());
    for (const route of this.routes) {
      for (const method of route.since.keys()) unused.delete(method);
      if (unused.size === 0) break;
    }
    return [...unused];
  }
}
