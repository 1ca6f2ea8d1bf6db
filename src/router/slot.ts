import { compareText } from "../base/data.ts";
import { keyOf } from "../kube/objects.ts";
import type { Route } from "./route.ts";

/** Orders routes by how long they have had a method. */
export function bySeniority(method: string): (a: Route, b: Route) => number {
  const since = (route: Route) => route.since.get(method) ?? Infinity;
  return (a, b) => since(a) - since(b) || compareText(keyOf(a.trigger), keyOf(b.trigger));
}

/** Routes with the same kind, host and path. */
export class Slot {
  readonly routes = new Set<Route>();
  readonly #fronts = new Map<string, Route[]>();

  set(route: Route, present: boolean): void {
    if (present) this.routes.add(route);
    else this.routes.delete(route);
    this.#fronts.clear();
  }

  /** Each tenant's earliest route for the method. No other can win, so no number of them slows a request. */
  front(method: string, among: ReadonlySet<string> | undefined): Route[] {
    let front = this.#fronts.get(method);
    if (!front) {
      const latestFirst = [...this.routes]
        .filter(({ since }) => since.has(method))
        .sort(bySeniority(method))
        .reverse();
      front = [...new Map(latestFirst.map((route) => [route.trigger.namespace, route])).values()];
      this.#fronts.set(method, front);
    }
    return among ? front.filter(({ trigger }) => among.has(trigger.namespace)) : front;
  }
}
