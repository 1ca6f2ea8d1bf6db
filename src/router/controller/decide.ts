/** Decides whether an HTTPTrigger gets a route, its precedence, its condition, and what a change affects. It does no I/O. */

import { notServed } from "../../api/conditions.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { invalidPin } from "../../api/pin-conditions.ts";
import { isCatchAll } from "../../api/routes.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { comparePrecedence, isClaimedAfter } from "../routing/precedence.ts";
import type { RouteConflict } from "../routing/route-table.ts";
import { isServed, parseRoute, routeTargetsOf, type Route, type RouteSpec } from "../routing/route.ts";
import type { PrecedenceRecord } from "./precedence-format.ts";

export const ROUTE_CONFLICT = "RouteConflict";

/** What the router knows that affects one trigger's route. */
export interface TriggerState {
  isTenantServed: boolean;
  allowsCatchAll: boolean;
  /** A path that the router serves itself. The CRD already rejects the router's other paths. */
  loginPath?: string;
  /** Returns why a function, version or alias cannot be called. */
  missingCondition: (target: Ref) => ConditionState | undefined;
  /** Returns whether the trigger has been served before with this host and path. */
  wasServed: () => boolean;
  /** The trigger's route in the table. */
  current?: Route;
}

export type RouteDecision =
  | { action: "serve"; route: RouteSpec; condition?: undefined }
  /** The trigger has been served but has no usable function now. Its route has no targets, and keeps the path. */
  | { action: "reserve"; route: RouteSpec; condition: ConditionState }
  | { action: "reject"; condition: ConditionState };

export function decideRoute(trigger: Stored<HttpTrigger>, state: TriggerState): RouteDecision {
  const violation = policyViolation(trigger, state);
  if (violation) return { action: "reject", condition: violation };
  const condition = targetError(trigger, state.missingCondition);
  if (condition && !state.wasServed()) return { action: "reject", condition };
  const parsed = parseRoute(trigger, state.current);
  if (!parsed.ok) return { action: "reject", condition: condition ?? parsed.condition };
  if (condition) return { action: "reserve", route: { ...parsed.value, targets: [] }, condition };
  return { action: "serve", route: parsed.value };
}

/**
 * Decides the precedence of a route for one method. The route keeps what it had, unless it was paused and another route
 * has taken its path since. Otherwise it ranks last, and only a route that can be served gets a new rank.
 */
export function decidePrecedence(
  record: PrecedenceRecord | undefined,
  canServe: boolean,
  wasTakenAfter: (time: number) => boolean,
): "keep" | "rank-last" | "drop" {
  if (record && !(record.pausedAt && wasTakenAfter(record.pausedAt))) return "keep";
  return canServe ? "rank-last" : "drop";
}

/** Returns whether two versions of a route have the same host, path, methods and precedence. */
export function hasSameClaim(a: Route | undefined, b: Route | undefined): boolean {
  if (!a || !b) return a === b;
  const isSameKey = a.kind === b.kind && a.host === b.host && a.path === b.path;
  return isSameKey && a.precedence.size === b.precedence.size && gainedPrecedence(a, b).length === 0;
}

/** Returns the other triggers whose status a change of one route can affect. No route was newer than `latest` before. */
export function affectedTriggers(
  before: Route | undefined,
  after: Route | undefined,
  latest: number,
): "all" | "conflicted" | "none" {
  // A new route ranks last, so it takes nothing from other routes. A restored route gets its old rank back.
  if (gainedPrecedence(before, after).some(([, precedence]) => !isClaimedAfter(precedence, latest)))
    return "all";
  return isServed(before) !== isServed(after) || (before && !hasSameClaim(before, after))
    ? "conflicted"
    : "none";
}

/** Returns the `RouteAdmitted` condition of a route that has a function. */
export function routeCondition(
  { trigger, host, path, cors }: Route,
  conflict: RouteConflict | undefined,
): ConditionState {
  if (!conflict && cors?.validationError)
    return stalled(
      "InvalidCorsConfig",
      `No origin is allowed until spec.corsConfig is fixed: ${cors.validationError}`,
    );
  if (!conflict) return ready("RouteAdmitted", "The route is served.");
  if (conflict.type === "not-owned")
    return stalled(
      "RouteNotOwned",
      `${host}${path} is assigned to another tenant. Choose another host or path.`,
    );

  const { method, by } = conflict;
  const winner = by.oldestRoute(method)?.trigger;
  if (winner && by.tenant === trigger.namespace)
    return stalled(
      ROUTE_CONFLICT,
      `HTTPTrigger "${winner.name}" already serves ${method} ${host}${path}. Choose another path or method.`,
    );
  const cause = winner
    ? `already serves ${method} ${host}${path}`
    : by.routes.size > 0
      ? `has ${host}${path}, and a path belongs to one tenant for all methods`
      : `has just removed its route for ${host}${path}, and the path stays reserved for some minutes`;
  return stalled(
    ROUTE_CONFLICT,
    `Another tenant ${cause}. Choose another path, or ask an administrator to assign this path to you.`,
  );
}

function gainedPrecedence(before: Route | undefined, after: Route | undefined) {
  return [...(after?.precedence ?? [])].filter(([method, precedence]) => {
    const previous = before?.precedence.get(method);
    return !previous || comparePrecedence(previous, precedence) !== 0;
  });
}

function policyViolation(trigger: Stored<HttpTrigger>, state: TriggerState): ConditionState | undefined {
  const [tenant, { spec }] = [namespaceOf(trigger), trigger];
  if (!state.isTenantServed) return notServed(tenant);
  if (!spec.prefix && spec.relativeurl === state.loginPath)
    return stalled("RouteNotOwned", `${state.loginPath} is the router's login path. Choose another path.`);
  if (!isCatchAll(spec) || state.allowsCatchAll) return undefined;
  return stalled(
    "CatchAllNotAllowed",
    "The route has no host and no literal first segment, so it would get requests that are meant for other tenants. " +
      `Give it a host, or ask an administrator to run "clad tenant enable -n ${tenant} --allow-catch-all-routes".`,
  );
}

/** Returns why no function can serve the trigger, or `undefined` if one can. */
export function targetError(
  trigger: Stored<HttpTrigger>,
  missingCondition: TriggerState["missingCondition"],
): ConditionState | undefined {
  const targets = routeTargetsOf(trigger);
  const missing =
    invalidPin(trigger.spec.functionref) ?? targets.map(({ fn }) => missingCondition(fn)).find(Boolean);
  if (missing) return missing;
  if (targets.some(({ weight }) => weight > 0)) return undefined;
  return stalled("NoWeight", "Every function has the weight 0. Give at least one function a weight above 0.");
}
