/** The `clad route` commands, which manage HTTPTriggers. */

import { methodsOf, targetsOf } from "../../api/defaults.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import { HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { HTTP_METHODS } from "../../api/names.ts";
import { authOf } from "../../api/route-auth.ts";
import { UserError } from "../../base/errors.ts";
import { SECOND } from "../../base/time.ts";
import { findCondition } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { showAction, waitAction } from "../resources/generic-commands.ts";
import {
  action,
  integer,
  list,
  oneOf,
  pair,
  repeated,
  required,
  text,
  toggle,
  type Group,
  type Values,
} from "../framework/flags.ts";
import { assignGiven, DELETION, NAME, NO_WAIT, OPTIONAL_NAME } from "../resources/common-flags.ts";
import { createAndWait, deleteObject, listObjects, mustGet, SPEC, updateAndWait } from "../resources/crud.ts";
import { LISTING, printObjects, type Listing } from "../output/printers.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce } from "../output/terminal.ts";
import { adviseOnProtection, applyAuth, AUTH, hasAuthFlags, requireProtectable } from "./route-auth.ts";
import { routeKeyCommands } from "./route-key.ts";
import { PIN, withPin } from "./trigger/function-reference.ts";
import { generatedName, NAMESPACE_ALIASES } from "./trigger/shared.ts";
import { waitForCondition, notReady, requireReady } from "../resources/wait.ts";
import { invocationMode } from "./function/async-flags.ts";

export const PATH = {
  url: text("the exact path to serve; it can contain {name} and {name:regex}"),
  prefix: text("a path prefix to serve, with every path below it"),
  method: list(oneOf(HTTP_METHODS, "an HTTP method to serve (default GET)")),
};

const EXPOSURE = {
  "route-provider": oneOf(
    ["ingress", "gateway"],
    "expose the route outside the cluster with an Ingress, or with a Gateway API HTTPRoute",
  ),
  "route-host": list(text("a host for the Ingress or HTTPRoute")),
  "route-path": text("the path for the Ingress or HTTPRoute"),
  "route-annotation": repeated(pair("=", "an annotation for the Ingress or HTTPRoute")),
  "route-tls": text("the Secret with the TLS certificate for the Ingress"),
  gateway: list(text("a Gateway to attach to, as [namespace/]name")),
  createingress: toggle("deprecated: use --route-provider ingress"),
  ingressrule: pair("=", "deprecated: use --route-host and --route-path (this flag takes host=path)"),
  ingressannotation: repeated(pair("=", "deprecated: use --route-annotation")),
  ingresstls: text("deprecated: use --route-tls"),
};

const SETTINGS = {
  function: list(text("the function to call; to split traffic, give several, each with a --weight")),
  weight: list(integer("the share of the traffic for each --function, in the same order")),
  ...PIN,
  ...PATH,
  ...invocationMode(
    'async queues every request, sync refuses async calls, and "" (the default) lets each caller choose',
  ),
  keepprefix: toggle("keep the prefix in the path that the function receives"),
  host: text("serve only requests with this Host header"),
  ...AUTH,
  ...EXPOSURE,
  ...NO_WAIT,
};

export const ROUTES: Listing<HttpTrigger> = {
  kind: HttpTriggers,
  columns: {
    METHODS: (trigger) => methodsOf(trigger).join(","),
    PATH: ({ spec }) => (spec.prefix ? `${spec.prefix}*` : spec.relativeurl),
    FUNCTION: (trigger) =>
      targetsOf(trigger)
        .map(({ name, weight }) => (trigger.spec.functionref.type === "name" ? name : `${name}:${weight}`))
        .join(","),
    AUTH: (trigger) => authOf(trigger)?.type ?? "none",
  },
  wide: {
    HOST: ({ spec }) => spec.host,
    EXPOSED: (trigger) => findCondition(trigger, "Exposed")?.reason,
  },
};

export function newRoute(
  namespace: string,
  flags: Partial<Values<typeof SETTINGS>> & { name?: string; function: string[] },
) {
  const name = flags.name ?? generatedName(flags.function[0] ?? "");
  const trigger: HttpTrigger = {
    metadata: { name, namespace },
    spec: { functionref: { type: "name" }, methods: ["GET"] },
  };
  if (!flags.url && !flags.prefix) throw new UserError("Give the path to serve with --url or --prefix.");
  applySettings(trigger, flags);
  return trigger;
}

/**
 * Waits until the router serves a new route. A route that conflicts with another is deleted again, because it
 * would otherwise take over the traffic when the other route is deleted.
 */
export async function requireAdmitted(connection: Connection, trigger: Stored<HttpTrigger>): Promise<void> {
  const condition = await waitForCondition(connection, HttpTriggers, trigger);
  if (condition?.status === "True") return adviseOnProtection(connection, trigger);
  if (condition?.reason !== "RouteConflict") throw notReady(HttpTriggers, trigger, condition);
  await connection.kube.delete(HttpTriggers, refOf(trigger));
  throw new UserError(`HTTPTrigger "${trigger.metadata.name}" has been removed again. ${condition.message}`);
}

/** Warns if the route is not exposed. That is not a failure, because the router still serves the route. */
async function warnIfNotExposed(connection: Connection, trigger: Stored<HttpTrigger>): Promise<void> {
  if (!trigger.spec.routeConfig && !trigger.spec.createingress) return;
  const condition = await waitForCondition(connection, HttpTriggers, trigger, {
    type: "Exposed",
    timeoutMs: 5 * SECOND,
  });
  if (condition && condition.status !== "True")
    warnOnce(`The route is served, but not exposed. ${condition.message}`);
}

function applySettings({ spec }: HttpTrigger, flags: Partial<Values<typeof SETTINGS>>): void {
  const rooted = (path = "") => (path && !path.startsWith("/") ? `/${path}` : path);
  if (flags.url && flags.prefix) throw new UserError("Give --url or --prefix, not both.");
  if (flags.url ?? flags.prefix)
    Object.assign(spec, { relativeurl: rooted(flags.url), prefix: rooted(flags.prefix) });
  if (flags.method) Object.assign(spec, { methods: flags.method, method: undefined });
  if (flags.weight && !flags.function) throw new UserError("Give a --function for each --weight.");
  const reference = flags.function ? referenceTo(flags.function, flags.weight ?? []) : spec.functionref;
  spec.functionref = withPin(reference, flags, spec.functionref);
  assignGiven(spec, {
    keepPrefix: flags.keepprefix,
    host: flags.host,
    invocationMode: flags["invocation-mode"],
  });
  applyAuth(spec, flags);
  applyExposure(spec, flags);
}

function referenceTo(names: string[], weights: number[]): HttpTrigger["spec"]["functionref"] {
  if (names.length === 1 && weights.length <= 1) return { type: "name", name: names[0] };
  if (names.length !== weights.length) throw new UserError("Give one --weight for each --function.");
  return {
    type: "function-weights",
    name: "",
    functionweights: Object.fromEntries(names.map((name, i) => [name, weights[i] ?? 0])),
  };
}

function applyExposure(spec: HttpTrigger["spec"], flags: Partial<Values<typeof EXPOSURE>>): void {
  const annotations = (pairs?: [string, string][]) => pairs && Object.fromEntries(pairs);

  const [host, path] = flags.ingressrule ?? [];
  const ingress = { host, path, annotations: annotations(flags.ingressannotation), tls: flags.ingresstls };
  assignGiven(spec, { createingress: flags.createingress });
  if (Object.values(ingress).some(Boolean))
    spec.ingressconfig = assignGiven({ ...spec.ingressconfig }, ingress);

  const parentRefs = flags.gateway?.map((each) => ({
    name: each.replace(/.*\//, ""),
    namespace: /(.*)\//.exec(each)?.[1],
  }));
  const route = {
    provider: flags["route-provider"],
    hostnames: flags["route-host"],
    path: flags["route-path"],
    annotations: annotations(flags["route-annotation"]),
    tls: flags["route-tls"],
    gateway: parentRefs && { parentRefs },
  };
  if (Object.values(route).some(Boolean)) {
    const provider = parentRefs ? "gateway" : "ingress";
    spec.routeConfig = assignGiven<NonNullable<typeof spec.routeConfig>>(
      { provider, ...spec.routeConfig },
      route,
    );
  }
}

/** Returns a filter for the routes that call `fn`. Without `fn`, every route matches. */
export function calls(fn: string | undefined): (trigger: HttpTrigger) => boolean {
  return (trigger) =>
    fn === undefined || targetsOf(trigger).some(({ name }) => parseQualifiedName(name).fn === fn);
}

const create = action({
  names: ["create"],
  summary: "create a route that serves a function at a path",
  flags: {
    ...OPTIONAL_NAME,
    ...SETTINGS,
    function: required(SETTINGS.function),
    ...SPEC,
  },
  async run(flags, session) {
    if (hasAuthFlags(flags) && !flags.spec && !flags.dry) {
      const connection = await session.connect();
      await requireProtectable(connection, newRoute(connection.namespace, flags));
    }
    await createAndWait(HttpTriggers, flags, session, {
      build: (namespace) => newRoute(namespace, flags),
      async wait(connection, created) {
        await requireAdmitted(connection, created);
        await warnIfNotExposed(connection, created);
      },
    });
  },
});

const update = action({
  names: ["update"],
  summary: "change a route",
  flags: { ...NAME, ...SETTINGS },
  async run(flags, session) {
    if (hasAuthFlags(flags)) {
      const connection = await session.connect();
      const trigger = await mustGet(connection, HttpTriggers, flags.name);
      applyAuth(trigger.spec, flags);
      await requireProtectable(connection, trigger);
    }
    await updateAndWait(HttpTriggers, flags, session, {
      edit: (trigger) => applySettings(trigger, flags),
      async wait(connection, updated) {
        await requireReady(connection, HttpTriggers, updated);
        await warnIfNotExposed(connection, updated);
        await adviseOnProtection(connection, updated);
      },
    });
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete a route, or all routes to a function",
  flags: {
    ...DELETION,
    name: text("the name of the route to delete"),
    function: text("delete every route to this function"),
  },
  async run({ name, function: fn, ignorenotfound }, session) {
    if (!name === !fn) throw new UserError("Give either --name or --function.");
    const connection = await session.connect();
    const names = name
      ? [name]
      : (await listObjects(connection, HttpTriggers)).filter(calls(fn)).map(({ metadata }) => metadata.name);
    if (names.length === 0 && !ignorenotfound)
      throw new UserError(`No route in ${connection.namespace} calls "${fn ?? ""}".`);
    for (const each of names) await deleteObject(connection, HttpTriggers, { name: each, ignorenotfound });
  },
});

const get = showAction("get", "show one route", ROUTES);

const listRoutes = action({
  names: ["list"],
  summary: "list routes",
  flags: { function: text("list only routes to this function"), ...LISTING },
  async run(flags, session) {
    const triggers = await listObjects(await session.connect(), HttpTriggers, flags);
    await printObjects(ROUTES, triggers.filter(calls(flags.function)), flags);
  },
});

export const routeCommands: Group = {
  names: ["route", "httptrigger", "ht"],
  summary: "manage routes (HTTPTriggers), which map HTTP paths to functions",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, update, remove, get, listRoutes, waitAction(HttpTriggers)],
  groups: [routeKeyCommands],
};
