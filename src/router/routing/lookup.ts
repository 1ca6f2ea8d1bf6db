/** Chooses among the buckets that may match one host and path: first the tenant, and then one of that tenant's routes. */

import { compareText } from "../../base/data.ts";
import { RegexBudget, type Params } from "./path-template.ts";
import { comparePrecedence, isClaimedBefore, type Precedence } from "./precedence.ts";
import { compareRoutes, type RouteBucket } from "./route-bucket.ts";
import type { Route, RouteKey } from "./route.ts";

export interface RouteMatch {
  outcome: "matched";
  route: Route;
  params: Params;
}

interface LookupInput {
  path: string;
  /** The lists from `BucketIndex.candidates`. */
  candidates: RouteBucket[][];
  /** See `RouteTable.sharedBefore`. */
  sharedBefore: number;
  /** A candidate that counts as matching, whatever its template is. */
  assumedMatch?: RouteBucket;
  /** See `RegexBudget`. */
  matchesIfTooCostly?: boolean;
}

const NO_PARAMS: Params = [];

export class Lookup {
  readonly #input: LookupInput;
  /** The result of each template, so that no template is tried twice. */
  #tried: Map<RouteBucket, Params | undefined> | undefined;
  #budget: RegexBudget | undefined;

  constructor(input: LookupInput) {
    this.#input = input;
  }

  get templatesTried(): number {
    return this.#tried?.size ?? 0;
  }

  /** The tenant of all candidates, if they have the same one. It is possible that none of them matches. */
  get soleTenant(): string | undefined {
    const { candidates } = this.#input;
    const tenant = candidates[0]?.[0]?.tenant;
    return candidates.every(([bucket]) => bucket?.tenant === tenant) ? tenant : undefined;
  }

  /**
   * Returns the bucket whose tenant gets the request. That is the oldest match, whatever its methods are, and a
   * catch-all only if nothing else matches. Buckets from before `sharedBefore` compete for each method separately.
   */
  winner(method: string): RouteBucket | undefined {
    const { candidates, sharedBefore } = this.#input;
    const specific = candidates.filter(([bucket]) => !bucket?.key.isCatchAll);
    const firstOf = ({ first }: RouteBucket) => first;
    const oldest = this.#oldestMatch(specific, firstOf) ?? this.#oldestMatch(candidates, firstOf);
    if (!oldest || !isClaimedBefore(oldest.first, sharedBefore)) return oldest;

    const forMethod = (bucket: RouteBucket) => {
      const precedence = bucket.methods.get(method);
      return precedence && !this.#losesAsCatchAll(bucket, oldest, method) ? precedence : undefined;
    };
    return this.#oldestMatch(candidates, forMethod, sharedBefore) ?? oldest;
  }

  /** Returns the tenant's most specific route that matches. Among equally specific routes, the oldest wins. */
  match(tenant: string, method: string): RouteMatch | undefined {
    let best: { bucket: RouteBucket; route: Route } | undefined;
    for (const list of this.#input.candidates) {
      if (list[0]?.tenant !== tenant) continue;
      for (const bucket of list) {
        const route = bucket.oldestRoute(method);
        if (!route) continue;
        const isBetter = !best || compareWithinTenant(route, best.route, method) < 0;
        if (isBetter && this.#paramsOf(bucket)) best = { bucket, route };
      }
    }
    if (!best) return undefined;
    const { bucket, route } = best;
    // The routes of one bucket can have different names for their variables.
    const params =
      route.path === bucket.key.path ? this.#paramsOf(bucket) : route.template?.match(this.#input.path);
    return { outcome: "matched", route, params: params ?? NO_PARAMS };
  }

  /**
   * Returns whether a catch-all from before `sharedBefore` loses a method to `oldest`, another tenant's bucket from that
   * time. It loses a method that `oldest` has added since. It also loses a method that `oldest` lacks, if the two have
   * another method in common and were not both served by Fission.
   */
  #losesAsCatchAll(bucket: RouteBucket, oldest: RouteBucket, method: string): boolean {
    if (!bucket.key.isCatchAll || oldest.key.isCatchAll || bucket.tenant === oldest.tenant) return false;
    const precedence = (this.match(oldest.tenant, method)?.route.precedence ?? oldest.methods).get(method);
    if (precedence) return !isClaimedBefore(precedence, this.#input.sharedBefore);
    const areInherited = bucket.first.inheritedFromFission && oldest.first.inheritedFromFission;
    return !areInherited && [...oldest.methods.keys()].some((other) => bucket.methods.has(other));
  }

  /**
   * Returns the matching bucket that ranks first, of those that were claimed before `before`. Buckets from Fission rank
   * among themselves as they did there, by specificity. No template that is newer than a match is tried.
   */
  #oldestMatch(
    lists: RouteBucket[][],
    precedenceOf: (bucket: RouteBucket) => Precedence | undefined,
    before = Infinity,
  ): RouteBucket | undefined {
    let best: RouteBucket | undefined;
    let bestRank: Precedence | undefined;
    for (const bucket of oldestFirst(lists)) {
      const { first } = bucket;
      const isTooNew = bestRank ? comparePrecedence(first, bestRank) > 0 : first.claimedAt > before;
      if (isTooNew && !first.inheritedFromFission) break;
      const rank = precedenceOf(bucket);
      if (!rank || !isClaimedBefore(rank, before)) continue;
      if (best && bestRank && compareBuckets(bucket, rank, best, bestRank) >= 0) continue;
      if (this.#paramsOf(bucket)) [best, bestRank] = [bucket, rank];
    }
    return best;
  }

  #paramsOf(bucket: RouteBucket): Params | undefined {
    const { template } = bucket.key;
    if (!template || bucket === this.#input.assumedMatch) return NO_PARAMS;
    const tried = (this.#tried ??= new Map<RouteBucket, Params | undefined>());
    this.#budget ??= new RegexBudget(this.#input.matchesIfTooCostly);
    if (!tried.has(bucket)) tried.set(bucket, this.#budget.match(bucket.tenant, template, this.#input.path));
    return tried.get(bucket);
  }
}

/**
 * Returns a negative number if `a` gets a request that both routes match. Age does not decide between an open and a
 * protected route, or an open template could take the requests for a newer protected path.
 */
function compareWithinTenant(a: Route, b: Route, method: string): number {
  const order =
    a.auth || b.auth
      ? compareSpecificity(b, a) || Number(!a.auth) - Number(!b.auth)
      : specificity(b) - specificity(a);
  return order || compareRoutes(a, b, method);
}

/** Returns a positive number if `a` is more specific than `b`. Here an exact path is more specific than a template. */
export function compareSpecificity(a: RouteKey, b: RouteKey): number {
  return specificity(a) - specificity(b) || Number(!a.template) - Number(!b.template);
}

function compareBuckets(a: RouteBucket, rankOfA: Precedence, b: RouteBucket, rankOfB: Precedence): number {
  const areInherited = rankOfA.inheritedFromFission && rankOfB.inheritedFromFission;
  const bySpecificity = areInherited ? specificity(b.key) - specificity(a.key) : 0;
  return bySpecificity || comparePrecedence(rankOfA, rankOfB) || compareText(`${a.tenant}/`, `${b.tenant}/`);
}

/** Merges lists that are each sorted with the oldest bucket first. */
function* oldestFirst(lists: RouteBucket[][]): Generator<RouteBucket> {
  // The cursor at the oldest bucket is last.
  const cursors = lists.flatMap((list) => (list[0] ? { list, at: 0, bucket: list[0] } : []));
  cursors.sort((a, b) => comparePrecedence(b.bucket.first, a.bucket.first));
  for (let cursor = cursors.pop(); cursor; cursor = cursors.pop()) {
    yield cursor.bucket;
    const next = cursor.list[++cursor.at];
    if (!next) continue;
    cursor.bucket = next;
    const before = cursors.findLastIndex(({ bucket }) => comparePrecedence(bucket.first, next.first) >= 0);
    cursors.splice(before + 1, 0, cursor);
  }
}

/** Ranks a host first, then exact paths and templates, and then the longer prefix. No path has 10,000 characters. */
function specificity({ host, kind, path }: RouteKey): number {
  return (host ? 20_000 : 0) + (kind === "exact" ? 10_000 : path.length);
}
