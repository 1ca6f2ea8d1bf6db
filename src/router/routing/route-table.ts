/**
 * Holds every tenant's routes, and finds the route for a request. A path belongs to one tenant, for all methods, for
 * as long as that tenant has a bucket for it.
 */

import { HTTP_METHODS } from "../../api/names.ts";
import { normalizeHost } from "../../api/routes.ts";
import { getOrCreate } from "../../base/data.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { BucketIndex } from "./bucket-index.ts";
import { Lookup, type RouteMatch } from "./lookup.ts";
import {
  comparePrecedence,
  earlierOf,
  isClaimedAfter,
  type MethodPrecedence,
  type Precedence,
} from "./precedence.ts";
import { RouteBucket } from "./route-bucket.ts";
import { RouteClaims } from "./route-claims.ts";
import { isServed, type Route, type RouteKey } from "./route.ts";

/** The result for a request, or `undefined` if no tenant has its path. */
export type LookupResult =
  | RouteMatch
  | { outcome: "method-not-allowed"; allow: string[] }
  /** The path belongs to a tenant, but no function serves it at the moment. */
  | { outcome: "reserved" }
  | undefined;

/** The reason why a route does not get its requests. */
export type RouteConflict =
  /** An administrator has assigned the host or path to another tenant. */
  | { type: "not-owned" }
  /** An older bucket, or an older route of the same bucket, gets the requests with this method. */
  | { type: "taken"; method: string; by: RouteBucket };

/** Stands for any segment of a path. No literal route contains it. */
const WILDCARD = "\0";

/** The result of a lookup that tries more templates than this is cached until the table changes. */
const MAX_TEMPLATES_UNCACHED = 8;
const MAX_CACHED_RESULTS = 1000;

export class RouteTable {
  readonly #cache = new Map<string, LookupResult>();
  readonly claims = new RouteClaims(() => this.#cache.clear());
  readonly #routes = new Map<string, Route>();
  /** Each tenant's buckets. `latest` is when the tenant last gained a route or a method. */
  readonly #tenants = new Map<string, { buckets: Map<string, RouteBucket>; latest: number }>();
  readonly #index = new BucketIndex();
  #served = 0;
  #sharedBefore = 0;
  readonly #matchesIfTooCostly: boolean;

  /** `matchesIfTooCostly` decides about a template that would take too long to match. See `RegexBudget`. */
  constructor({ matchesIfTooCostly = false } = {}) {
    this.#matchesIfTooCostly = matchesIfTooCostly;
  }

  /** The number of routes that are served. */
  get size(): number {
    return this.#served;
  }

  /** Until this time, tenants could have different methods of one path, as in 0.1.0. Older routes still share paths. */
  get sharedBefore(): number {
    return this.#sharedBefore;
  }

  set sharedBefore(time: number) {
    this.#sharedBefore = time;
    this.#cache.clear();
  }

  get(trigger: Ref): Route | undefined {
    return this.#routes.get(keyOf(trigger));
  }

  bucketOf(tenant: string, key: RouteKey): RouteBucket | undefined {
    return this.#tenants.get(tenant)?.buckets.get(bucketKeyOf(key));
  }

  bucketsOf(tenant: string): Iterable<RouteBucket> {
    return this.#tenants.get(tenant)?.buckets.values() ?? [];
  }

  /** Replaces or removes a trigger's route. The bucket of the old route stays until it is released. */
  set(trigger: Ref, route: Route | undefined): void {
    const previous = this.get(trigger);
    if (previous) this.bucketOf(trigger.namespace, previous)?.set(previous, false);
    if (route) this.#add(trigger, route);
    else this.#routes.delete(keyOf(trigger));
    this.#served += Number(isServed(route)) - Number(isServed(previous));
    this.#cache.clear();
  }

  /** Gives a bucket the precedence that the ledger has for it, or that of its routes where that is earlier. */
  restore(tenant: string, key: RouteKey, first: Precedence, methods: MethodPrecedence): RouteBucket {
    const bucket = this.#getOrCreateBucket(tenant, key, first);
    bucket.methods.clear();
    mergeEarlier(bucket.methods, methods);
    for (const route of bucket.routes) mergeEarlier(bucket.methods, route.precedence);
    this.#setFirst(bucket, [...bucket.methods.values()].reduce(earlierOf, first));
    this.#cache.clear();
    return bucket;
  }

  /** Removes the methods that none of the bucket's routes lists, and removes the bucket if it has no route. */
  release(bucket: RouteBucket): void {
    for (const method of bucket.unusedMethods()) bucket.methods.delete(method);
    this.#cache.clear();
    const buckets = this.#tenants.get(bucket.tenant)?.buckets;
    if (bucket.routes.size > 0 || !buckets?.delete(bucketKeyOf(bucket.key))) return;
    this.#index.delete(bucket);
    if (buckets.size === 0) this.#tenants.delete(bucket.tenant);
  }

  match(method: string, hostHeader: string, path: string): LookupResult {
    const host = normalizeHost(hostHeader);
    const key = () => JSON.stringify([method, host, path]);
    if (this.#cache.size > 0 && this.#cache.has(key())) return this.#cache.get(key());
    const lookup = this.#lookUp(host, path);
    const result = resultOf(lookup, method);
    if (lookup.templatesTried <= MAX_TEMPLATES_UNCACHED) return result;
    if (this.#cache.size >= MAX_CACHED_RESULTS) this.#cache.clear();
    this.#cache.set(key(), result);
    return result;
  }

  /** Looks up the route's own path on `host`. A route that loses only some of its paths to another has no conflict. */
  conflictOf(route: Route, host = route.host): RouteConflict | undefined {
    const { kind, path, template } = route;
    const tenant = route.trigger.namespace;
    const below = `${path.replace(/\/$/, "")}/${WILDCARD}`;
    const probes =
      kind === "prefix" ? [below, `${below}/${WILDCARD}`] : [template?.fixed.join(WILDCARD) ?? path];
    if (probes.every((probe) => this.claims.ownersOf(host, probe)?.has(tenant) === false))
      return { type: "not-owned" };

    const bucket = this.bucketOf(tenant, route);
    const lookups = probes.map((probe) => this.#lookUp(host, probe, bucket));
    for (const method of route.precedence.keys()) {
      const winners = lookups.map((each) => (each.soleTenant === tenant ? bucket : each.winner(method)));
      if (winners[0] && winners.every((winner) => winner && winner.tenant !== tenant))
        return { type: "taken", method, by: winners[0] };
      if (bucket && (bucket.oldestRoute(method) ?? route) !== route)
        return { type: "taken", method, by: bucket };
    }
    return undefined;
  }

  /** Returns whether a route that was claimed after `time` could lose requests to the tenant's route with this key. */
  wasTakenAfter(tenant: string, key: RouteKey, time: number): boolean {
    const isNewer = (methods: MethodPrecedence) =>
      [...methods.values()].some((each) => isClaimedAfter(each, time));
    // Within a tenant, only routes with the same key compete by age.
    if ([...(this.bucketOf(tenant, key)?.routes ?? [])].some((route) => isNewer(route.precedence)))
      return true;
    for (const [other, { buckets, latest }] of this.#tenants) {
      if (other === tenant || latest <= time) continue;
      for (const bucket of buckets.values())
        if (mayOverlap(key, bucket.key) && isNewer(bucket.methods)) return true;
    }
    return false;
  }

  /** Returns whether another tenant may have had requests of any method for this host and prefix before `route`. */
  hasOlderRouteWithin(route: Route, host: string, prefix: string): boolean {
    const within: RouteKey = { kind: "prefix", host, path: prefix, isCatchAll: false };
    const tenant = route.trigger.namespace;
    const own = this.bucketOf(tenant, route)?.first;
    for (const [other, { buckets }] of this.#tenants) {
      if (other === tenant) continue;
      for (const { first, key } of buckets.values())
        if ((!own || comparePrecedence(first, own) <= 0) && mayOverlap(within, key)) return true;
    }
    return false;
  }

  /** If the request's host or path is assigned to a tenant, only that tenant's buckets are candidates. */
  #lookUp(host: string, path: string, assumedMatch?: RouteBucket): Lookup {
    const owners = this.claims.ownersOf(host, path);
    const all = this.#index.candidates(host, path).concat(assumedMatch ? [[assumedMatch]] : []);
    const candidates = owners ? all.filter(([bucket]) => bucket && owners.has(bucket.tenant)) : all;
    return new Lookup({
      path,
      candidates,
      assumedMatch,
      sharedBefore: this.#sharedBefore,
      matchesIfTooCostly: this.#matchesIfTooCostly,
    });
  }

  #add(trigger: Ref, route: Route): void {
    const ranks = [...route.precedence.values()];
    const first = ranks.reduce(earlierOf);
    const bucket = this.#getOrCreateBucket(trigger.namespace, route, first);
    mergeEarlier(bucket.methods, route.precedence);
    this.#setFirst(bucket, earlierOf(bucket.first, first));
    bucket.set(route, true);
    this.#routes.set(keyOf(trigger), route);
    const tenant = this.#tenants.get(trigger.namespace);
    for (const rank of ranks)
      if (tenant && isClaimedAfter(rank, tenant.latest)) tenant.latest = rank.claimedAt;
  }

  #getOrCreateBucket(tenant: string, key: RouteKey, first: Precedence): RouteBucket {
    const { buckets } = getOrCreate(this.#tenants, tenant, () => ({
      buckets: new Map<string, RouteBucket>(),
      latest: 0,
    }));
    return getOrCreate(buckets, bucketKeyOf(key), () => {
      const bucket = new RouteBucket(tenant, key, first);
      this.#index.add(bucket);
      return bucket;
    });
  }

  #setFirst(bucket: RouteBucket, first: Precedence): void {
    if (comparePrecedence(first, bucket.first) === 0) return;
    this.#index.delete(bucket);
    bucket.first = first;
    this.#index.add(bucket);
  }
}

function resultOf(lookup: Lookup, method: string): LookupResult {
  const { soleTenant } = lookup;
  const matchOf = (each: string) => {
    const tenant = soleTenant ?? lookup.winner(each)?.tenant;
    return tenant === undefined ? undefined : lookup.match(tenant, each);
  };
  const match = matchOf(method);
  if (match || !lookup.winner(method)) return match;
  const allow = HTTP_METHODS.filter(matchOf);
  return allow.length > 0 ? { outcome: "method-not-allowed", allow } : { outcome: "reserved" };
}

function mergeEarlier(into: MethodPrecedence, from: MethodPrecedence): void {
  for (const [method, precedence] of from) into.set(method, earlierOf(precedence, into.get(method)));
}

/** Returns whether one request could match both keys. If that is uncertain, it returns true. */
function mayOverlap(a: RouteKey, b: RouteKey): boolean {
  const covers = (wide: RouteKey, other: RouteKey) =>
    wide.kind === "prefix" || wide.template
      ? other.path.startsWith(wide.template?.fixed[0] ?? wide.path)
      : wide.path === other.path;
  return (!a.host || !b.host || a.host === b.host) && (covers(a, b) || covers(b, a));
}

function bucketKeyOf({ kind, host, path, template }: RouteKey): string {
  return template ? `template ${host} ${template.shape}` : `${kind} ${host} ${path}`;
}
