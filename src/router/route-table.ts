import { HTTP_METHODS } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { keyOf, type Ref } from "../kube/objects.ts";
import { Owners } from "./owners.ts";
import type { Route } from "./route.ts";
import { bySeniority, Slot } from "./slot.ts";
import { Allowance } from "./template-cost.ts";
import type { Params } from "./template.ts";

export interface Match {
  route: Route;
  params: Params;
}

/** When only the method is wrong, `allow` has those that would have matched. */
export type Found = Match | { allow: string[] } | undefined;

/** Why a route does not get the requests that it asks for. */
export type Loss = { method: string; to: Route } | "owned";

type Place = Omit<Route, "since">;

const NO_PARAMS: Params = [];
const ANY_SEGMENT = "*";

/** Stands for any segment of a path. No literal route has it. */
const WILDCARD = "\0";

/** Finds the route for a request in time that does not grow with the number of literal routes. */
export class RouteTable {
  readonly owners = new Owners();
  readonly #routes = new Map<string, Route>();
  readonly #slots = new Map<string, Slot>();
  /** Slots of templates, by host and first segment. */
  readonly #templates = new Map<string, Set<Slot>>();
  /** How many routes there are for each length of prefix: only these lengths need a look-up. */
  readonly #prefixLengths = new Map<number, number>();

  get size(): number {
    return this.#routes.size;
  }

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

  match(method: string, host: string, path: string): Found {
    const match = this.#find(method, host, path);
    if (match) return match;
    const owners = this.owners.of(host, path);
    const allowance = new Allowance();
    const fits = ({ routes: [route] }: Slot) =>
      route && allowance.match(route.trigger.namespace, route.template, path);
    const slots = [...this.#literalSlots(host, path), ...this.#templateSlots(host, path).filter(fits)];
    const allow = HTTP_METHODS.filter((other) => slots.some((slot) => slot?.front(other, owners).length));
    return allow.length > 0 ? { allow } : undefined;
  }

  /** Tries the route's own path. One that loses only some of its paths to another pattern has no loss. */
  lossOf(route: Route): Loss | undefined {
    const { kind, host, path, template, trigger } = route;
    const below = `${path.replace(/\/$/, "")}/${WILDCARD}`;
    const probes = kind === "prefix" ? [below, `${below}/${WILDCARD}`] : [template?.fill(WILDCARD) ?? path];
    if (probes.every((probe) => this.owners.of(host, probe)?.has(trigger.namespace) === false))
      return "owned";

    const slot = this.#slots.get(slotKeyOf(route));
    const hasBeaten = (to: Route) =>
      to !== route && (to.trigger.namespace !== trigger.namespace || slot?.routes.has(to));
    for (const method of route.since.keys()) {
      const winners = probes.map((probe) => this.#find(method, host, probe, slot)?.route ?? route);
      if (winners[0] && winners.every(hasBeaten)) return { method, to: winners[0] };
    }
    return undefined;
  }

  /** Whether a route that came after `time` could lose requests to one in this place. */
  wasTakenAfter(place: Place, time: number): boolean {
    return [...this.#routes.values()].some(
      (other) => [...other.since.values()].some((since) => since > time) && mayCollide(place, other),
    );
  }

  /** Whether another tenant may have had requests, of any method, for this host and prefix before `route` came. */
  hasSeniorWithin(route: Route, host: string, prefix: string): boolean {
    const place: Place = { ...route, kind: "prefix", host, path: prefix, template: undefined };
    const time = Math.min(...route.since.values());
    return [...this.#routes.values()].some(
      (other) =>
        other.trigger.namespace !== route.trigger.namespace &&
        Math.min(...other.since.values()) <= time &&
        mayCollide(place, other),
    );
  }

  /** Where a tenant owns the request, only its routes count. `given` is a slot that is taken to fit the path. */
  #find(method: string, host: string, path: string, given?: Slot): Match | undefined {
    const owners = this.owners.of(host, path);
    const eligible = (slot: Slot | undefined) => slot?.front(method, owners) ?? [];
    const since = (route: Route) => route.since.get(method) ?? Infinity;

    const literals = [given, ...this.#literalSlots(host, path)].flatMap(eligible);
    const matches = literals.map((route) => ({ route, params: NO_PARAMS }));
    if (this.#templates.size === 0) return choose(matches, method);

    // An expression is run only if it can change the outcome: first those that decide whose request it is.
    const templates = this.#templateSlots(host, path).flatMap(eligible);
    const allowance = new Allowance();
    const tryOut = (routes: Route[]) => {
      for (const route of routes) {
        const params = allowance.match(route.trigger.namespace, route.template, path);
        if (params) matches.push({ route, params });
      }
      return choose(matches, method);
    };
    const earliest = Math.max(0, Math.min(...literals.map(since)));
    const leader = tryOut(templates.filter((route) => since(route) <= earliest))?.route;
    const mayDisplace = (route: Route) =>
      route.trigger.namespace === leader?.trigger.namespace &&
      (specificity(route) > specificity(leader) || since(route) <= since(leader));
    return tryOut(templates.filter((route) => since(route) > earliest && mayDisplace(route)));
  }

  #literalSlots(host: string, path: string): (Slot | undefined)[] {
    const slots = [];
    for (const scope of host ? [host, ""] : [""]) {
      slots.push(this.#slots.get(`exact ${scope} ${path}`));
      for (const length of this.#prefixLengths.keys()) {
        const onBoundary = length === path.length || path[length] === "/" || path[length - 1] === "/";
        if (onBoundary) slots.push(this.#slots.get(`prefix ${scope} ${path.slice(0, length)}`));
      }
    }
    return slots;
  }

  #templateSlots(host: string, path: string): Slot[] {
    return (host ? [host, ""] : [""]).flatMap((scope) =>
      [firstSegment(path), ANY_SEGMENT].flatMap((segment) => [
        ...(this.#templates.get(`${scope} ${segment}`) ?? []),
      ]),
    );
  }

  #file(route: Route, present: boolean): void {
    const { kind, host, path, template } = route;
    const slot = getOrCreate(this.#slots, slotKeyOf(route), () => new Slot());
    slot.set(route, present);
    if (slot.routes.size === 0) this.#slots.delete(slotKeyOf(route));

    if (template) {
      const key = `${host} ${firstSegment(path).includes("{") ? ANY_SEGMENT : firstSegment(path)}`;
      const slots = getOrCreate(this.#templates, key, () => new Set()).add(slot);
      if (slot.routes.size === 0) slots.delete(slot);
      if (slots.size === 0) this.#templates.delete(key);
    }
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
  if (matches.length < 2) return matches[0];
  const order = bySeniority(method);
  return matches
    .toSorted((a, b) => order(a.route, b.route))
    .reduce((winner, later) => {
      const { trigger, since } = later.route;
      const mayDisplace =
        trigger.namespace === winner.route.trigger.namespace || (since.get(method) ?? 0) < 0;
      return mayDisplace && specificity(later.route) > specificity(winner.route) ? later : winner;
    });
}

/** A host first, then exact paths and templates, then the longer prefix. No path is 10,000 characters long. */
function specificity({ host, kind, path }: Route): number {
  return (host ? 20_000 : 0) + (kind === "exact" ? 10_000 : path.length);
}

/** Errs toward yes. Within a tenant only equal routes compete by age. */
function mayCollide(a: Place, b: Place): boolean {
  if (a.trigger.namespace === b.trigger.namespace) return slotKeyOf(a) === slotKeyOf(b);
  const covers = (wide: Place, other: Place) =>
    wide.kind === "prefix" || wide.template
      ? other.path.startsWith(wide.path.replace(/\{.*/s, ""))
      : wide.path === other.path;
  return (!a.host || !b.host || a.host === b.host) && (covers(a, b) || covers(b, a));
}

function slotKeyOf({ kind, host, path, template }: Place): string {
  return template ? `template ${host} ${template.shape}` : `${kind} ${host} ${path}`;
}

function firstSegment(path: string): string {
  const end = path.indexOf("/", 1);
  return end < 0 ? path : path.slice(0, end);
}
