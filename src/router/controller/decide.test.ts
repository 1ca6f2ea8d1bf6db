import { expect, test } from "vitest";
import { routeFor, triggerWith, type Spec } from "../../../test/support/routes.ts";
import { functionNotFound } from "../../api/conditions.ts";
import type { Route } from "../routing/route.ts";
import {
  affectedTriggers,
  decidePrecedence,
  decideRoute,
  hasSameClaim,
  type TriggerState,
} from "./decide.ts";

const [no, yes] = [() => false, () => true];
const STATE: TriggerState = {
  isTenantServed: true,
  allowsCatchAll: false,
  loginPath: "/auth/login",
  missingCondition: () => undefined,
  wasServed: no,
};
const PAY = { relativeurl: "/pay" };
const NO_WEIGHT: Spec = { ...PAY, functionref: { type: "function-weights", functionweights: { f: 0 } } };

test.each<[string, Spec, Partial<TriggerState>, string, string?]>([
  ["an ordinary trigger is served", PAY, {}, "serve"],
  [
    "a tenant that is not served gets no route",
    PAY,
    { isTenantServed: false, wasServed: yes },
    "reject",
    "NotServed",
  ],
  ["the login path is the router's", { relativeurl: "/auth/login" }, {}, "reject", "RouteNotOwned"],
  ["a prefix may be the login path", { prefix: "/auth/login" }, {}, "serve"],
  ["a catch-all needs a grant", { prefix: "/" }, {}, "reject", "CatchAllNotAllowed"],
  ["a catch-all with a grant is served", { prefix: "/" }, { allowsCatchAll: true }, "serve"],
  [
    "a new trigger without a Function gets no route",
    PAY,
    { missingCondition: functionNotFound },
    "reject",
    "FunctionNotFound",
  ],
  [
    "a served trigger keeps its path without a Function",
    PAY,
    { missingCondition: functionNotFound, wasServed: yes },
    "reserve",
    "FunctionNotFound",
  ],
  ["a served trigger keeps its path without a weight", NO_WEIGHT, { wasServed: yes }, "reserve", "NoWeight"],
  ["a trigger needs a method", { ...PAY, methods: [] }, {}, "reject", "NoMethods"],
  ["a template must be valid", { relativeurl: "/a/{b" }, {}, "reject", "InvalidRouteTemplate"],
  [
    "a missing Function is reported before a bad template",
    { relativeurl: "/a/{b" },
    { missingCondition: functionNotFound, wasServed: yes },
    "reject",
    "FunctionNotFound",
  ],
])("%s", (_, spec, state, action, reason) => {
  const decision = decideRoute(triggerWith("t", spec), { ...STATE, ...state });
  expect([decision.action, decision.condition?.reason]).toEqual([action, reason]);
  if (decision.action !== "reject") expect(decision.route.targets).toHaveLength(action === "serve" ? 1 : 0);
});

const CLAIMED = { claimedAt: 10, inheritedFromFission: false };
const PAUSED = { ...CLAIMED, pausedAt: 20 };

test.each([
  ["a new route ranks last", undefined, true, 0, "rank-last"],
  ["a new route that cannot be served gets no rank", undefined, false, 0, "drop"],
  ["a route keeps its rank against newer routes", CLAIMED, true, 30, "keep"],
  ["a route keeps its rank while it cannot be served", CLAIMED, false, 30, "keep"],
  ["a paused route keeps its rank against a route from before the pause", PAUSED, true, 15, "keep"],
  ["a paused route ranks last if its path was taken during the pause", PAUSED, true, 30, "rank-last"],
  ["such a route gets no rank while it cannot be served", PAUSED, false, 30, "drop"],
])("%s", (_, record, canServe, takenAt, expected) =>
  expect(decidePrecedence(record, canServe, (time) => takenAt > time)).toBe(expected),
);

const route = (claimedAt: number, spec: Spec = PAY, inherited = false) =>
  routeFor("t", spec, claimedAt, inherited) as Route;

// The newest route before each change was claimed at the time 10.
test.each<[string, Route | undefined, Route | undefined, boolean, string]>([
  ["an unchanged route", route(5), route(5), true, "none"],
  ["a trigger that still has no route", undefined, undefined, true, "none"],
  ["a new route", undefined, route(11), false, "conflicted"],
  ["a restored route", undefined, route(10), false, "all"],
  ["a route from Fission", undefined, route(99, PAY, true), false, "all"],
  ["a deleted route", route(5), undefined, false, "conflicted"],
  ["a moved route", route(5), route(11, { relativeurl: "/other" }), false, "conflicted"],
  ["a removed method", route(5, { ...PAY, methods: ["GET", "PUT"] }), route(5), false, "conflicted"],
  ["a lost Function", route(5), { ...route(5), targets: [] }, true, "conflicted"],
])("%s", (_, before, after, isSame, affected) =>
  expect([hasSameClaim(before, after), affectedTriggers(before, after, 10)]).toEqual([isSame, affected]),
);
