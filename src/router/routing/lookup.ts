/** The rules that choose among the slots that may match one host and path: first the tenant, then one of its routes. */
import { compareText } from "../../base/data.ts";
import type { Place, Route } from "./route.ts";
import { bySeniority, type Slot } from "./route-bucket.ts";
import { Allowance } from "./path-template-cost.ts";
import type { Params } from "./path-template.ts";

export interface Match {
  route: Route;
  params: Params;
}

export interface Question {
  path: string;
  /** As `SlotIndex` gives them. */
  candidates: Slot[][];
  /** See `RouteTable.sharedBefore`. */
  sharedBefore: number;
  /** One of the candidates that is taken to match. */
  given?: Slot;
}

const NO_PARAMS: Params = [];

export class Lookup {
  readonly #question: Question;
  /** No template is tried twice. */
  #tried: Map<Slot, Params | undefined> | undefined;
  #allowance: Allowance | undefined;

  constructor(question: Question) {
    this.#question = question;
  }

  /** How many templates it has tried. */
  get effort(): number {
    return this.#tried?.size ?? 0;
  }

  /** The only tenant that has candidates, whether or not one matches. */
  get soleTenant(): string | undefined {
    const { candidates } = this.#question;
    const tenant = candidates[0]?.[0]?.tenant;
    return candidates.every(([slot]) => slot?.tenant === tenant) ? tenant : undefined;
  }

  /** The slot that makes the request its tenant's: the earliest, whatever its methods, and a catch-all only if no other. */
  holder(method: string): Slot | undefined {
    const { candidates, sharedBefore } = this.#question;
    const named = candidates.filter(([slot]) => !slot?.place.isCatchAll);
    const firstOf = ({ first }: Slot) => first;
    const holder = this.#earliest(named, firstOf) ?? this.#earliest(candidates, firstOf);
    if (!holder || holder.first >= sharedBefore) return holder;

    const sinceOf = (slot: Slot) => {
      const since = slot.since.get(method);
      return since === undefined || this.#givesWay(slot, holder, method) ? Infinity : since;
    };
    return this.#earliest(candidates, sinceOf, sharedBefore) ?? holder;
  }

  /** Of one tenant's routes, the most specific, and then the earliest. */
  match(tenant: string, method: string): Match | undefined {
    const order = bySeniority(method);
    let best: { slot: Slot; route: Route } | undefined;
    for (const list of this.#question.candidates) {
      if (list[0]?.tenant !== tenant) continue;
      for (const slot of list) {
        const route = slot.front(method);
        if (!route) continue;
        const lead = best ? specificity(best.route) - specificity(route) || order(route, best.route) : -1;
        if (lead < 0 && this.#paramsOf(slot)) best = { slot, route };
      }
    }
    if (!best) return undefined;
    const { slot, route } = best;
    // The routes of one slot may give their variables different names.
    const params =
      route.path === slot.place.path ? this.#paramsOf(slot) : route.template?.match(this.#question.path);
    return { route, params: params ?? NO_PARAMS };
  }

  /**
   * Whether a catch-all from before `sharedBefore` loses what it used to get of a path that is as old: a method that the
   * holder has added since, or those that it got only by listing more methods than the holder.
   */
  #givesWay(slot: Slot, holder: Slot, method: string): boolean {
    if (!slot.place.isCatchAll || holder.place.isCatchAll || slot.tenant === holder.tenant) return false;
    const own = this.match(holder.tenant, method)?.route ?? holder;
    const since = own.since.get(method);
    if (since !== undefined) return since >= this.#question.sharedBefore;
    const isInherited = slot.first < 0 && holder.first < 0;
    return !isInherited && [...holder.since.keys()].some((other) => slot.since.has(other));
  }

  /**
   * Of the slots that match and have a time below `limit`. Those that Fission served have negative times, and rank among
   * themselves as they did there. No template is tried that came after a slot that matches.
   */
  #earliest(lists: Slot[][], timeOf: (slot: Slot) => number, limit = Infinity): Slot | undefined {
    let best: Slot | undefined;
    let bestTime = limit;
    for (const slot of earliestFirst(lists)) {
      if (slot.first > Math.max(bestTime, 0)) break;
      const time = timeOf(slot);
      if (time >= limit) continue;
      const lead = best
        ? (time < 0 && bestTime < 0 ? specificity(best.place) - specificity(slot.place) : 0) ||
          time - bestTime ||
          compareText(`${slot.tenant}/`, `${best.tenant}/`)
        : -1;
      if (lead < 0 && this.#paramsOf(slot)) [best, bestTime] = [slot, time];
    }
    return best;
  }

  #paramsOf(slot: Slot): Params | undefined {
    const { template } = slot.place;
    if (!template || slot === this.#question.given) return NO_PARAMS;
    const tried = (this.#tried ??= new Map<Slot, Params | undefined>());
    this.#allowance ??= new Allowance();
    if (!tried.has(slot)) tried.set(slot, this.#allowance.match(slot.tenant, template, this.#question.path));
    return tried.get(slot);
  }
}

/** Merges lists that are each in that order. */
function* earliestFirst(lists: Slot[][]): Generator<Slot> {
  const firstOf = ({ list, at }: { list: Slot[]; at: number }) => list[at]?.first ?? Infinity;
  const cursors = lists.map((list) => ({ list, at: 0 })).sort((a, b) => firstOf(b) - firstOf(a));
  for (let cursor = cursors.pop(); cursor; cursor = cursors.pop()) {
    const slot = cursor.list[cursor.at++];
    if (!slot) continue;
    yield slot;
    const next = firstOf(cursor);
    if (next < Infinity)
      cursors.splice(cursors.findLastIndex((each) => firstOf(each) >= next) + 1, 0, cursor);
  }
}

/** A host first, then exact paths and templates, then the longer prefix. No path is 10,000 characters long. */
function specificity({ host, kind, path }: Place): number {
  return (host ? 20_000 : 0) + (kind === "exact" ? 10_000 : path.length);
}
