/** Defines the order in which routes win when several of them match one request. */

import type { Stored } from "../../kube/objects.ts";

/** A route's rank. Routes that Fission served come first, and then the earliest claim wins. */
export interface Precedence {
  /** When the route was first served, in milliseconds since the epoch. For a route from Fission, its creation time. */
  readonly claimedAt: number;
  readonly inheritedFromFission: boolean;
}

/** Precedence by HTTP method. */
export type MethodPrecedence = Map<string, Precedence>;

/** Returns a negative number if `a` ranks before `b`, as a comparator for `sort` does. */
export function comparePrecedence(a: Precedence, b: Precedence): number {
  return Number(b.inheritedFromFission) - Number(a.inheritedFromFission) || a.claimedAt - b.claimedAt;
}

export function earlierOf(a: Precedence, b: Precedence = a): Precedence {
  return comparePrecedence(a, b) <= 0 ? a : b;
}

/** A route from Fission counts as claimed before any time. */
export function isClaimedBefore({ claimedAt, inheritedFromFission }: Precedence, time: number): boolean {
  return inheritedFromFission || claimedAt < time;
}

export function isClaimedAfter({ claimedAt, inheritedFromFission }: Precedence, time: number): boolean {
  return !inheritedFromFission && claimedAt > time;
}

/** Returns the precedence of an HTTPTrigger that Fission serves at the takeover. */
export function inheritedPrecedence({ metadata }: Stored): Precedence {
  return { claimedAt: Date.parse(metadata.creationTimestamp ?? ""), inheritedFromFission: true };
}
