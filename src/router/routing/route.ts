/** Defines a route, and parses one from an HTTPTrigger. It does no I/O. */

import { methodsOf, targetsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import type { CanaryStats } from "../../api/protocol.ts";
import { authOf, type RouteAuth } from "../../api/route-auth.ts";
import { isCatchAll, normalizeHost, type RouteKeyFields } from "../../api/routes.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { Cors, withAuthHeaders } from "../server/cors.ts";
import { compileTemplate, isTemplate, TemplateError, type Template } from "./path-template.ts";
import type { MethodPrecedence } from "./precedence.ts";

/** The host and path that a route matches. It does not include the methods. */
export interface RouteKey {
  kind: "exact" | "prefix";
  /** The normalized host. An empty host matches every host. */
  host: string;
  path: string;
  template?: Template;
  isCatchAll: boolean;
}

/** The part of a route that follows from the HTTPTrigger alone. */
export interface RouteSpec extends RouteKey {
  trigger: Ref;
  cors?: Cors;
  /** Absent if the route is open. */
  auth?: RouteAuth;
  keepPrefix: boolean;
  invocationMode?: string;
  /** Empty while a Function is missing or no function has a weight. The route then only reserves its host and path. */
  targets: { fn: Ref; weight: number }[];
}

export interface Route extends RouteSpec {
  canaryStats?: CanaryStats;
  /** The methods that the route matches, each with its precedence. There is at least one. */
  precedence: MethodPrecedence;
}

export type Parsed<T> = { ok: true; value: T } | { ok: false; condition: ConditionState };

const invalid = (reason: string, message: string) =>
  ({ ok: false, condition: stalled(reason, message) }) as const;

export function isServed(route: Route | undefined): route is Route {
  return route !== undefined && route.targets.length > 0;
}

/** Parses a host and path. If `previous` has the same path, its compiled template is reused. */
export function parseRouteKey(spec: RouteKeyFields, previous?: RouteKey): Parsed<RouteKey> {
  const { prefix, relativeurl = "", host = "" } = spec;
  const path = prefix || relativeurl;
  if (prefix && isTemplate(prefix))
    return invalid("InvalidRouteTemplate", "spec.prefix cannot contain variables. Use spec.relativeurl.");
  try {
    const compiled = previous?.path === path ? previous.template : undefined;
    const template = isTemplate(path) ? (compiled ?? compileTemplate(path)) : undefined;
    const kind = prefix ? "prefix" : "exact";
    const value: RouteKey = { kind, host: normalizeHost(host), path, template, isCatchAll: isCatchAll(spec) };
    return { ok: true, value };
  } catch (error) {
    if (!(error instanceof TemplateError)) throw error;
    return invalid("InvalidRouteTemplate", `The path ${path} is not a valid template: ${error.message}.`);
  }
}

/** Parses the route that a trigger asks for. It does not check that the functions exist. */
export function parseRoute(trigger: Stored<HttpTrigger>, previous?: RouteKey): Parsed<RouteSpec> {
  const { keepPrefix = false, corsConfig, invocationMode } = trigger.spec;
  if (methodsOf(trigger).length === 0)
    return invalid(
      "NoMethods",
      "The route has no method, so it matches no request. List at least one in spec.methods.",
    );
  const key = parseRouteKey(trigger.spec, previous);
  if (!key.ok) return key;
  const [auth, targets] = [authOf(trigger), routeTargetsOf(trigger)];
  const cors = corsConfig && new Cors(auth ? withAuthHeaders(corsConfig) : corsConfig, methodsOf(trigger));
  return {
    ok: true,
    value: { ...key.value, trigger: refOf(trigger), cors, auth, keepPrefix, invocationMode, targets },
  };
}

export function routeTargetsOf(trigger: Stored<HttpTrigger>): Route["targets"] {
  const namespace = namespaceOf(trigger);
  return targetsOf(trigger).map(({ name, weight }) => ({ fn: { namespace, name }, weight }));
}

/** Returns a trigger's host and path as text, with `*` after a prefix. It is stored in the status and hashed in the ledger. */
export function claimOf({ spec }: HttpTrigger): string {
  return `${spec.host ?? ""}${spec.prefix ? `${spec.prefix}*` : (spec.relativeurl ?? "")}`;
}

/** Picks one of the route's functions by weight. `random` is in [0, 1). */
export function pickTarget({ targets }: Route, random: number): Ref | undefined {
  let point = random * targets.reduce((sum, { weight }) => sum + weight, 0);
  return targets.find(({ weight }) => (point -= weight) < 0)?.fn;
}
