import { methodsOf, targetsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import type { CanaryStats } from "../../api/protocol.ts";
import { isCatchAll, normalizeHost, type RouteKeyFields } from "../../api/routes.ts";
import { functionNotFound } from "../../api/conditions.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { Cors } from "../server/cors.ts";
import { compileTemplate, isTemplate, TemplateError, type Template } from "./path-template.ts";

/** The requests that a route asks for, apart from their methods. */
export interface Place {
  kind: "exact" | "prefix";
  /** Normalized. Empty matches any. */
  host: string;
  path: string;
  template?: Template;
  isCatchAll: boolean;
}

export interface Route extends Place {
  trigger: Ref;
  cors?: Cors;
  keepPrefix: boolean;
  /** Empty while a Function is missing, or none has a weight. The route then only keeps its place. */
  targets: { fn: Ref; weight: number }[];
  tally?: CanaryStats;
  /** The methods that it takes, each with the time since when it has. See `Seniority`. */
  since: Map<string, number>;
}

export function isServed(route: Route | undefined): route is Route {
  return route !== undefined && route.targets.length > 0;
}

/** `before` saves compiling the same template again. */
export function placeOf(spec: RouteKeyFields, before?: Place): Place | ConditionState {
  const { prefix, relativeurl = "", host = "" } = spec;
  const path = prefix || relativeurl;
  if (prefix && isTemplate(prefix))
    return stalled("InvalidRouteTemplate", "A prefix cannot hold variables. Use relativeurl.");
  try {
    const known = before?.path === path ? before.template : undefined;
    return {
      kind: prefix ? "prefix" : "exact",
      host: normalizeHost(host),
      path,
      template: isTemplate(path) ? (known ?? compileTemplate(path)) : undefined,
      isCatchAll: isCatchAll(spec),
    };
  } catch (error) {
    if (!(error instanceof TemplateError)) throw error;
    return stalled("InvalidRouteTemplate", `Mend the path ${path}: ${error.message}.`);
  }
}

/** Why no function can take the trigger's requests, if none can. */
export function targetProblem(
  trigger: Stored<HttpTrigger>,
  functionExists: (fn: Ref) => boolean,
): ConditionState | undefined {
  const targets = targetsIn(trigger);
  const missing = targets.find(({ fn }) => !functionExists(fn))?.fn;
  if (missing) return functionNotFound(missing);
  if (targets.some(({ weight }) => weight > 0)) return undefined;
  return stalled("NoWeight", "Give at least one function a weight above 0.");
}

/** The route that a trigger asks for, whatever has become of its functions, or why it cannot have one. */
export function askedBy(trigger: Stored<HttpTrigger>, before?: Place): Omit<Route, "since"> | ConditionState {
  const { keepPrefix = false, corsConfig } = trigger.spec;
  if (methodsOf(trigger).length === 0)
    return stalled("NoMethods", "It matches no request. List at least one in spec.methods.");
  const place = placeOf(trigger.spec, before);
  if ("reason" in place) return place;
  const cors = corsConfig && new Cors(corsConfig, methodsOf(trigger));
  return { ...place, trigger: refOf(trigger), cors, keepPrefix, targets: targetsIn(trigger) };
}

/** The route that a trigger would be served with, or why it would not be. */
export function routeOf(
  trigger: Stored<HttpTrigger>,
  functionExists: (fn: Ref) => boolean,
): Omit<Route, "since"> | ConditionState {
  return targetProblem(trigger, functionExists) ?? askedBy(trigger);
}

function targetsIn(trigger: Stored<HttpTrigger>): Route["targets"] {
  return targetsOf(trigger).map(({ name, weight }) => ({
    fn: { namespace: namespaceOf(trigger), name },
    weight,
  }));
}

/** What a trigger asks for, apart from its methods. Its status records this while it is served. */
export function claimOf({ spec }: HttpTrigger): string {
  return `${spec.host ?? ""}${spec.prefix ? `${spec.prefix}*` : (spec.relativeurl ?? "")}`;
}

/** `random` is in [0, 1). */
export function pickTarget({ targets }: Route, random: number): Ref | undefined {
  let point = random * targets.reduce((sum, { weight }) => sum + weight, 0);
  return targets.find(({ weight }) => (point -= weight) < 0)?.fn;
}
