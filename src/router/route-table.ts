import { compareText, getOrCreate } from "../base/data.ts";
import { keyOf, type Ref } from "../kube/objects.ts";
import { Owners } from "./owners.ts";
import type { Route } from "./route.ts";
import type { Params } from "./template.ts";

export interface Match {
  route: Route;
  params: Params;
}

/** Why a route does not get the requests that it asks for. */
export type Loss = { method: string; to: Route } | "owned";

const NO_PARAMS: Params = [];
const ANY_SEGMENT = "*";

/** Stands for any segment of a path. No literal route has it. */
const WILDCARD = "\0";

/** Finds the route for a request in time that does not grow with the number of literal routes. */
export class RouteTable {
  readonly owners = new Owners();
  readonly #routes = new Map<string, Route>();
  /** Routes with the same kind, host and path. */
  readonly #slots = new Map<string, Set<Route>>();
  /** Routes with a template, by host and first segment. */
  readonly #templates = new Map<string, Set<Route>>();
  /** How many routes there are for each length of prefix: only these lengths need a look-up. */
  readonly #prefixLengths = new Map<number, number>();

  get(trigger: Ref): Route | undefined {
    return this.#routes.get(keyOf(trigger));
  }

  /** Replaces or removes a trigger's route. */
  set(trigger: Ref, route: Route | undefined): void {
    const before = this.get(trigger);
    if (before) this.#file(before, false);
    if (route) this.#file(route, true);
    if (route) this.#routes.set(keyOf(trigger), route);
    else this.#routes.delete(keyOf(trigger));
  }

  /** `path` is decoded. When only the method is wrong, it gives the methods that would have matched. */
  match(method: string, host: string, path: string): Match | { allow: string[] } | undefined {
    const matches = this.#matches(host, path);
    if (matches.length === 0) return undefined;
    return (
      choose(matches, method) ?? {
        allow: [...new Set(matches.flatMap(({ route }) => [...route.since.keys()]))],
      }
    );
  }

  /** Tries the route's own path. One that loses only some of its paths to another pattern has no loss. */
  lossOf(route: Route): Loss | undefined {
    const { kind, host, path, template, trigger } = route;
    const probe =
      template?.fill(WILDCARD) ?? (kind === "prefix" ? `${path.replace(/\/$/, "")}/${WILDCARD}` : path);
    const owners = this.owners.of(host, probe);
    if (owners && !owners.has(trigger.namespace)) return "owned";

    const equals = [...(this.#slots.get(slotKeyOf(route)) ?? [])].filter(
      (each) => owners?.has(each.trigger.namespace) ?? true,
    );
    const matches = [
      ...this.#matches(host, probe),
      ...equals.map((each) => ({ route: each, params: NO_PARAMS })),
    ];
    for (const method of route.since.keys()) {
      const to = choose(matches, method)?.route ?? route;
      const overruled = to.trigger.namespace !== trigger.namespace && specificity(to) <= specificity(route);
      if (to !== route && (overruled || equals.includes(to))) return { method, to };
    }
    return undefined;
  }

  /** Every route that fits the request, apart from its method. Where a tenant owns it, only that tenant's. */
  #matches(host: string, path: string): Match[] {
    const owners = this.owners.of(host, path);
    const matches: Match[] = [];
    const consider = (routes: Iterable<Route> = []) => {
      for (const route of routes) {
        if (owners && !owners.has(route.trigger.namespace)) continue;
        const params = route.template ? route.template.match(path) : NO_PARAMS;
        if (params) matches.push({ route, params });
      }
    };

    for (const scope of host ? [host, ""] : [""]) {
      consider(this.#slots.get(`exact ${scope} ${path}`));
      if (this.#templates.size > 0) {
        consider(this.#templates.get(`${scope} ${firstSegment(path)}`));
        consider(this.#templates.get(`${scope} ${ANY_SEGMENT}`));
      }
      for (const length of this.#prefixLengths.keys()) {
        const onBoundary = length === path.length || path[length] === "/" || path[length - 1] === "/";
        if (onBoundary) consider(this.#slots.get(`prefix ${scope} ${path.slice(0, length)}`));
      }
    }
    return matches;
  }

  #file(route: Route, present: boolean): void {
    const { kind, host, path, template } = route;
    const fileUnder = (index: Map<string, Set<Route>>, key: string) => {
      const routes = getOrCreate(index, key, () => new Set());
      if (present) routes.add(route);
      else if (routes.delete(route) && routes.size === 0) index.delete(key);
    };
    fileUnder(this.#slots, slotKeyOf(route));
    if (template)
      fileUnder(
        this.#templates,
        `${host} ${firstSegment(path).includes("{") ? ANY_SEGMENT : firstSegment(path)}`,
      );
    if (kind !== "prefix") return;
    const count = (this.#prefixLengths.get(path.length) ?? 0) + (present ? 1 : -1);
    if (count > 0) this.#prefixLengths.set(path.length, count);
    else this.#prefixLengths.delete(path.length);
  }
}

/**
 * Replays the routes in the order in which they came. A later one takes the request by being more specific, but only
 * from its own tenant, or if both are from before there was this rule.
 */
function choose(matches: Match[], method: string): Match | undefined {
  const since = ({ route }: Match) => route.since.get(method) ?? Infinity;
  const contenders = matches.filter(({ route }) => route.since.has(method));
  contenders.sort(
    (a, b) => since(a) - since(b) || compareText(keyOf(a.route.trigger), keyOf(b.route.trigger)),
  );

  let [winner] = contenders;
  for (const later of contenders) {
    const mayDisplace = later.route.trigger.namespace === winner?.route.trigger.namespace || since(later) < 0;
    if (winner && mayDisplace && specificity(later.route) > specificity(winner.route)) winner = later;
  }
  return winner;
}

/** A host first, then exact paths and templates, then the longer prefix. No path is 10,000 characters long. */
function specificity({ host, kind, path }: Route): number {
  return (host ? 20_000 : 0) + (kind === "exact" ? 10_000 : path.length);
}

function slotKeyOf({ kind, host, path, template }: Route): string {
  return template ? `template ${host} ${template.shape}` : `${kind} ${host} ${path}`;
}

function firstSegment(path: string): string {
  const end = path.indexOf("/", 1);
  return end < 0 ? path : path.slice(0, end);
}
