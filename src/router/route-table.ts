import { getOrCreate } from "../base/data.ts";
import { keyOf, type Ref } from "../kube/objects.ts";
import { byRank, type Route } from "./route.ts";
import type { Params } from "./template.ts";

export interface Match {
  route: Route;
  params: Params;
}

/** Routes with the same kind, host and path. Two of them clash if they also share a method. */
interface Slot {
  contenders: Route[];
  winners: Route[];
}

const NO_PARAMS: Params = [];
const ANY_SEGMENT = "*";

/** Finds the route for a request in time that does not grow with the number of literal routes. */
export class RouteTable {
  readonly #routes = new Map<string, Route>();
  readonly #slots = new Map<string, Slot>();
  /** Slots of templates, by host and first segment. */
  readonly #templates = new Map<string, Set<Slot>>();
  /** How many routes there are for each length of prefix: only these lengths need a look-up. */
  readonly #prefixLengths = new Map<number, number>();
  #longestFirst: number[] = [];

  /** Replaces or removes a trigger's route. Gives the triggers whose standing may have changed with it. */
  set(trigger: Ref, route: Route | undefined): Ref[] {
    const before = this.#routes.get(keyOf(trigger));
    if (route) this.#routes.set(keyOf(trigger), route);
    else this.#routes.delete(keyOf(trigger));
    const rivals = [...(before ? this.#file(before, false) : []), ...(route ? this.#file(route, true) : [])];
    return [trigger, ...rivals.map((rival) => rival.trigger)];
  }

  /** The route that takes this trigger's requests instead, if there is one. */
  shadowOf(trigger: Ref): Route | undefined {
    const route = this.#routes.get(keyOf(trigger));
    const winners = (route && this.#slots.get(slotKeyOf(route))?.winners) ?? [];
    return route && !winners.includes(route) ? winners.find((winner) => clash(winner, route)) : undefined;
  }

  /** `path` is decoded. When only the method is wrong, it gives the methods that would have matched. */
  match(method: string, host: string, path: string): Match | { allow: string[] } | undefined {
    const allow: string[] = [];
    const choose = (matches: Match[]) => {
      const match = matches.find(({ route }) => route.methods.includes(method));
      if (!match) for (const { route } of matches) allow.push(...route.methods);
      return match;
    };

    for (const scope of host ? [host, ""] : [""]) {
      const exact = choose(this.#exactMatches(method, scope, path));
      if (exact) return exact;
      for (const length of this.#longestFirst) {
        const onBoundary = length === path.length || path[length] === "/" || path[length - 1] === "/";
        const below = onBoundary && choose(this.#literalMatches("prefix", scope, path.slice(0, length)));
        if (below) return below;
      }
    }
    return allow.length > 0 ? { allow: [...new Set(allow)] } : undefined;
  }

  #literalMatches(kind: Route["kind"], host: string, path: string): Match[] {
    return (
      this.#slots.get(`${kind} ${host} ${path}`)?.winners.map((route) => ({ route, params: NO_PARAMS })) ?? []
    );
  }

  #exactMatches(method: string, host: string, path: string): Match[] {
    const matches = this.#literalMatches("exact", host, path);
    if (this.#templates.size === 0) return matches;
    const literal = matches.find(({ route }) => route.methods.includes(method))?.route;
    for (const segment of [firstSegment(path), ANY_SEGMENT]) {
      for (const { winners } of this.#templates.get(`${host} ${segment}`) ?? []) {
        for (const route of winners) {
          const params = literal && byRank(literal, route) < 0 ? undefined : route.template?.match(path);
          if (params) matches.push({ route, params });
        }
      }
    }
    return matches.sort((a, b) => byRank(a.route, b.route));
  }

  /** Adds a route to its slot or takes it out, and gives the slot's routes. */
  #file(route: Route, present: boolean): Route[] {
    const slot = getOrCreate(this.#slots, slotKeyOf(route), () => ({ contenders: [], winners: [] }));
    slot.contenders = present
      ? [...slot.contenders, route].sort(byRank)
      : slot.contenders.filter((each) => each !== route);
    slot.winners = [];
    for (const each of slot.contenders)
      if (!slot.winners.some((winner) => clash(winner, each))) slot.winners.push(each);

    if (slot.contenders.length === 0) this.#slots.delete(slotKeyOf(route));
    if (route.template) this.#indexTemplate(route, slot);
    if (route.kind === "prefix") this.#countPrefix(route.path.length, present ? 1 : -1);
    return slot.contenders;
  }

  #indexTemplate({ host, path }: Route, slot: Slot): void {
    const key = `${host} ${firstSegment(path).includes("{") ? ANY_SEGMENT : firstSegment(path)}`;
    const slots = getOrCreate(this.#templates, key, () => new Set()).add(slot);
    if (slot.contenders.length === 0) slots.delete(slot);
    if (slots.size === 0) this.#templates.delete(key);
  }

  #countPrefix(length: number, change: number): void {
    const count = (this.#prefixLengths.get(length) ?? 0) + change;
    if (count > 0) this.#prefixLengths.set(length, count);
    else this.#prefixLengths.delete(length);
    this.#longestFirst = [...this.#prefixLengths.keys()].sort((a, b) => b - a);
  }
}

function slotKeyOf({ kind, host, path, template }: Route): string {
  return template ? `template ${host} ${template.shape}` : `${kind} ${host} ${path}`;
}

function clash(a: Route, b: Route): boolean {
  return a.methods.some((method) => b.methods.includes(method));
}

function firstSegment(path: string): string {
  const end = path.indexOf("/", 1);
  return end < 0 ? path : path.slice(0, end);
}
