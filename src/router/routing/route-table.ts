import { HTTP_METHODS } from "../../api/names.ts";
import { normalizeHost } from "../../api/routes.ts";
import { getOrCreate } from "../../base/data.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { Lookup, type Match } from "./lookup.ts";
import { Owners } from "./route-claims.ts";
import { isServed, type Place, type Route } from "./route.ts";
import { SlotIndex } from "./bucket-index.ts";
import { Slot, type Tenure } from "./route-bucket.ts";

/** When only the method is wrong, `allow` has those that would have matched. `held` is a tenant's path with no function. */
export type Found = Match | { allow: string[] } | { held: true } | undefined;

/** Why a route does not get the requests that it asks for. */
export type Loss = { method: string; to: Slot } | "owned";

/** Stands for any segment of a path. No literal route has it. */
const WILDCARD = "\0";

/** The outcome of a look-up that tries more templates than this is kept, until the table changes. */
const MANY_TEMPLATES = 8;
const KEPT_OUTCOMES = 1000;

/** Finds the route for a request. A path is one tenant's, for all methods, for as long as that has a slot there. */
export class RouteTable {
  readonly #outcomes = new Map<string, Found>();
  readonly owners = new Owners(() => this.#outcomes.clear());
  readonly #routes = new Map<string, Route>();
  /** By tenant and place. `latest` is when the tenant last gained a route or a method. */
  readonly #tenants = new Map<string, { slots: Map<string, Slot>; latest: number }>();
  readonly #index = new SlotIndex();
  #served = 0;
  #sharedBefore = 0;

  /** The routes that are served. */
  get size(): number {
    return this.#served;
  }

  /** Until this time, tenants could have different methods of one path. Routes from then go on sharing their paths. */
  get sharedBefore(): number {
    return this.#sharedBefore;
  }

  set sharedBefore(time: number) {
    this.#sharedBefore = time;
    this.#outcomes.clear();
  }

  get(trigger: Ref): Route | undefined {
    return this.#routes.get(keyOf(trigger));
  }

  slotOf(tenant: string, place: Place): Slot | undefined {
    return this.#tenants.get(tenant)?.slots.get(slotKeyOf(place));
  }

  slotsOf(tenant: string): Iterable<Slot> {
    return this.#tenants.get(tenant)?.slots.values() ?? [];
  }

  /** Replaces or removes a trigger's route. The slot that it leaves stays, until it is released. */
  set(trigger: Ref, route: Route | undefined): void {
    const before = this.get(trigger);
    if (before) this.slotOf(trigger.namespace, before)?.set(before, false);
    if (route) this.#extend(this.#open(trigger.namespace, route), tenureOf(route)).set(route, true);
    if (route) this.#routes.set(keyOf(trigger), route);
    else this.#routes.delete(keyOf(trigger));
    this.#served += Number(isServed(route)) - Number(isServed(before));
    this.#outcomes.clear();
  }

  /** Gives a slot the tenure that the ledger has for it, or that of its routes if that is longer. */
  restore(tenant: string, place: Place, tenure: Tenure): Slot {
    const slot = this.#open(tenant, place);
    const since = new Map(tenure.since);
    for (const route of slot.routes) takeEarlier(since, route.since);
    slot.since.clear();
    takeEarlier(slot.since, since);
    this.#refile(slot, Math.min(tenure.first, ...since.values()));
    this.#outcomes.clear();
    return slot;
  }

  /** Gives up what the slot's routes no longer ask for: some methods, or its place. */
  release(slot: Slot): void {
    for (const method of slot.unusedMethods()) slot.since.delete(method);
    this.#outcomes.clear();
    const slots = this.#tenants.get(slot.tenant)?.slots;
    if (slot.routes.size > 0 || !slots?.delete(slotKeyOf(slot.place))) return;
    this.#index.delete(slot);
    if (slots.size === 0) this.#tenants.delete(slot.tenant);
  }

  /** `header` is the request's `Host`. */
  match(method: string, header: string, path: string): Found {
    const host = normalizeHost(header);
    const key = () => JSON.stringify([method, host, path]);
    if (this.#outcomes.size > 0 && this.#outcomes.has(key())) return this.#outcomes.get(key());
    const lookup = this.#lookUp(host, path);
    const found = outcomeOf(lookup, method);
    if (lookup.effort <= MANY_TEMPLATES) return found;
    if (this.#outcomes.size >= KEPT_OUTCOMES) this.#outcomes.clear();
    this.#outcomes.set(key(), found);
    return found;
  }

  /** Tries the route's own path, on `host`. One that loses only some of its paths to another pattern has no loss. */
  lossOf(route: Route, host = route.host): Loss | undefined {
    const { kind, path, template, trigger } = route;
    const below = `${path.replace(/\/$/, "")}/${WILDCARD}`;
    const probes =
      kind === "prefix" ? [below, `${below}/${WILDCARD}`] : [template?.fixed.join(WILDCARD) ?? path];
    if (probes.every((probe) => this.owners.of(host, probe)?.has(trigger.namespace) === false))
      return "owned";

    const slot = this.slotOf(trigger.namespace, route);
    const lookups = probes.map((probe) => this.#lookUp(host, probe, slot));
    for (const method of route.since.keys()) {
      const holders = lookups.map((each) =>
        each.soleTenant === trigger.namespace ? slot : each.holder(method),
      );
      if (holders[0] && holders.every((holder) => holder && holder.tenant !== trigger.namespace))
        return { method, to: holders[0] };
      if (slot && (slot.front(method) ?? route) !== route) return { method, to: slot };
    }
    return undefined;
  }

  /** Whether a route that came after `time` could lose requests to the tenant's in this place. */
  wasTakenAfter(tenant: string, place: Place, time: number): boolean {
    const isNewer = ({ since }: Pick<Tenure, "since">) => [...since.values()].some((each) => each > time);
    // Within a tenant only equal routes compete by age.
    if ([...(this.slotOf(tenant, place)?.routes ?? [])].some(isNewer)) return true;
    for (const [other, { slots, latest }] of this.#tenants) {
      if (other === tenant || latest <= time) continue;
      for (const slot of slots.values()) if (mayCollide(place, slot.place) && isNewer(slot)) return true;
    }
    return false;
  }

  /** Whether another tenant may have had requests, of any method, for this host and prefix before `route` came. */
  hasSeniorWithin(route: Route, host: string, prefix: string): boolean {
    const place: Place = { kind: "prefix", host, path: prefix, isCatchAll: false };
    const { namespace: tenant } = route.trigger;
    const time = this.slotOf(tenant, route)?.first ?? Infinity;
    for (const [other, { slots }] of this.#tenants) {
      if (other === tenant) continue;
      for (const slot of slots.values()) if (slot.first <= time && mayCollide(place, slot.place)) return true;
    }
    return false;
  }

  /** Where a tenant owns the request, only its slots count. */
  #lookUp(host: string, path: string, given?: Slot): Lookup {
    const owners = this.owners.of(host, path);
    const all = this.#index.candidates(host, path).concat(given ? [[given]] : []);
    const candidates = owners ? all.filter(([slot]) => slot && owners.has(slot.tenant)) : all;
    return new Lookup({ path, candidates, given, sharedBefore: this.#sharedBefore });
  }

  #open(tenant: string, place: Place): Slot {
    const { slots } = getOrCreate(this.#tenants, tenant, () => ({
      slots: new Map<string, Slot>(),
      latest: 0,
    }));
    return getOrCreate(slots, slotKeyOf(place), () => new Slot(tenant, place));
  }

  #extend(slot: Slot, { first, since }: Tenure): Slot {
    takeEarlier(slot.since, since);
    this.#refile(slot, Math.min(slot.first, first));
    const tenant = this.#tenants.get(slot.tenant);
    if (tenant) tenant.latest = Math.max(tenant.latest, ...since.values());
    return slot;
  }

  #refile(slot: Slot, first: number): void {
    if (first === slot.first) return;
    if (slot.first !== Infinity) this.#index.delete(slot);
    slot.first = first;
    this.#index.add(slot);
  }
}

function outcomeOf(lookup: Lookup, method: string): Found {
  const { soleTenant } = lookup;
  const matchOf = (each: string) => {
    const tenant = soleTenant ?? lookup.holder(each)?.tenant;
    return tenant === undefined ? undefined : lookup.match(tenant, each);
  };
  const match = matchOf(method);
  if (match) return match;
  const holder = lookup.holder(method);
  if (!holder) return undefined;
  const allow = HTTP_METHODS.filter(matchOf);
  return allow.length > 0 ? { allow } : { held: true };
}

function tenureOf({ since }: Route): Tenure {
  return { first: Math.min(...since.values()), since };
}

function takeEarlier(times: Map<string, number>, others: Map<string, number>): void {
  for (const [method, time] of others) times.set(method, Math.min(time, times.get(method) ?? time));
}

/** Errs toward yes. */
function mayCollide(a: Place, b: Place): boolean {
  const covers = (wide: Place, other: Place) =>
    wide.kind === "prefix" || wide.template
      ? other.path.startsWith(wide.template?.fixed[0] ?? wide.path)
      : wide.path === other.path;
  return (!a.host || !b.host || a.host === b.host) && (covers(a, b) || covers(b, a));
}

function slotKeyOf({ kind, host, path, template }: Place): string {
  return template ? `template ${host} ${template.shape}` : `${kind} ${host} ${path}`;
}
