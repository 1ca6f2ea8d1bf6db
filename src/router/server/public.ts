/** Handles requests on the public port, which serves the tenants' HTTPTriggers. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { sendJson, sendText, splitTarget } from "../../base/http-server.ts";
import { upgradeOf } from "../../base/http-upgrade.ts";
import { VERSION } from "../../base/version.ts";
import { preflightMethodOf, rejectPreflight } from "./cors.ts";
import type { FunctionCallDeps } from "./function-calls.ts";
import { checkCaller } from "../auth/tenant.ts";
import { sendFailure } from "./errors.ts";
import type { RequestContext } from "./request-context.ts";
import { checkCredential, CREDENTIAL_HEADER, type AuthChecks, type AuthResult } from "../auth/check.ts";
import type { ProtectedPaths } from "../auth/protected-paths.ts";
import { isPlatformHeader, isPlatformHeaderOrCredential } from "../proxy/headers.ts";
import { invoke, createRequestContext, type PipelineDeps, type ErrorOptions } from "./pipeline.ts";
import { decodePath, splitPath } from "./paths.ts";
import type { RouteMatch } from "../routing/lookup.ts";
import type { LookupResult, RouteTable } from "../routing/route-table.ts";
import { pickTarget } from "../routing/route.ts";
import { countOnClose } from "../telemetry/canary-stats.ts";
import { checkToken, logIn, type TokenSettings } from "./jwt.ts";
import { statusQueryIn } from "../async/status-query.ts";

export interface PublicSettings extends ErrorOptions {
  /** Which clients see the cause of an error: none, those that send `X-Fission-Debug`, or all. */
  showCauses: "never" | "on-request" | "always";
  useEncodedPath: boolean;
  /** If this is absent, clients need no token. */
  tokens?: TokenSettings;
}

/** Both probes always succeed, because the port opens only when the route table is complete. */
const PROBE_PATHS = ["/router-healthz", "/readyz"];
const ROUTER_PATHS = [...PROBE_PATHS, "/_version"];

/**
 * Returns the handler. The router's own paths are matched first, or a template such as `/{page}` would take
 * them. The internal listener passes `call` for a request that a function has sent with `invoke`.
 */
export function publicListener(
  table: RouteTable,
  deps: PipelineDeps & { authChecks: AuthChecks; protectedPaths: ProtectedPaths },
  settings: PublicSettings,
): FunctionCallDeps["serveRoute"] {
  const { showCauses, useEncodedPath, tokens } = settings;

  const forward = (
    context: RequestContext,
    { route, params }: RouteMatch,
    rawPath: string,
    query: string,
  ) => {
    const takesBearer = route.auth && route.auth.type !== "tenant";
    const hasCredential = tokens ?? (takesBearer && !context.response.req.headers[CREDENTIAL_HEADER]);
    const isWithheld = hasCredential ? isPlatformHeaderOrCredential : isPlatformHeader;
    const { prefix, path } = splitPath(route, rawPath, useEncodedPath);
    const fn = pickTarget(route, Math.random());
    const counts = fn && route.canaryStats?.counts[fn.name];
    const { trigger, invocationMode } = route;
    const destination = {
      fn,
      prefix,
      path,
      query,
      params,
      isWithheld,
      route: route.path,
      trigger: trigger.name,
      invocationMode,
    };
    if (deps.asyncCalls?.handle(context, deps, destination)) return;
    if (counts) countOnClose(context, counts);
    invoke(context, deps, destination);
  };

  const serve = (context: RequestContext, result: LookupResult, rawPath: string, query: string) => {
    const { response, cors } = context;
    if (rawPath === "/_version" && isRead(response.req))
      return sendVersion(response.setHeader("vary", "Origin"));
    if (!result)
      return rawPath === "/" ? sendText(response, 200, "") : sendFailure(context, { reason: "no_route" });
    if (result.outcome === "reserved") return sendFailure(context, { reason: "no_route" });
    if (result.outcome === "method-not-allowed") {
      response.setHeader("allow", result.allow.join(", "));
      return sendFailure(context, { reason: "method_not_allowed" });
    }
    if (cors && upgradeOf(response.req) && !cors.allowsUpgrade(response.req))
      return sendFailure(context, { reason: "origin_not_allowed" });
    const { trigger, auth } = result.route;
    if (deps.protectedPaths.forbids(result.route, response.req, rawPath))
      return sendFailure(context, { reason: "protected_path" });
    if (!auth) return forward(context, result, rawPath, query);

    const onChecked = (checked: AuthResult) => {
      if (!checked.ok) return sendFailure(context, checked.failure);
      context.authHeaders = checked.headers;
      forward(context, result, rawPath, query);
    };
    const checked =
      auth.type === "tenant"
        ? checkCaller(context, { trigger, auth })
        : checkCredential(deps.authChecks, response.req, { trigger, auth });
    return checked instanceof Promise ? checked.then(onChecked) : onChecked(checked);
  };

  const maySeeCauses = (request: IncomingMessage) =>
    showCauses === "always" || (showCauses === "on-request" && asksForCauses(request));

  return (request, response, call) => {
    const { path: rawPath, query } = splitTarget(request.url);
    if (ROUTER_PATHS.includes(rawPath) && preflightMethodOf(request)) return rejectPreflight(response);
    if (PROBE_PATHS.includes(rawPath) && isRead(request))
      return sendText(response.setHeader("vary", "Origin"), 200, "");

    const context = createRequestContext(response, maySeeCauses(request), settings);
    context.call = call;
    const decoded = decodePath(rawPath);
    if (decoded === undefined) return sendFailure(context, { reason: "bad_request" });
    if (decoded === tokens?.loginPath) return logIn(context, tokens);

    const result = lookUp(table, request, useEncodedPath ? rawPath : decoded, query);
    const route = result?.outcome === "matched" ? result.route : undefined;
    const cors = (context.cors = route?.cors);
    // A browser sends no token with a preflight. The router responds to this preflight itself, so it needs
    // none.
    if (cors && preflightMethodOf(request))
      return cors.respondToPreflight(response)
        ? undefined
        : sendFailure(context, { reason: "origin_not_allowed" });

    // A function has no router token, and a `tenant` route accepts nothing but functions.
    if (!tokens || route?.auth?.type === "tenant") return serve(context, result, rawPath, query);
    return checkToken(request, tokens).then((failure) =>
      failure ? sendFailure(context, failure) : serve(context, result, rawPath, query),
    );
  };
}

/**
 * Looks up the request's route. A route with CORS responds to OPTIONS without claiming that method, so that
 * two such routes can share a path. A preflight goes to the route that would get the request that it asks
 * about.
 */
function lookUp(table: RouteTable, request: IncomingMessage, path: string, query: string): LookupResult {
  const { method = "GET", headers } = request;
  const host = headers.host ?? "";
  const callMethod = statusQueryIn(query)?.method;
  if (callMethod && (preflightMethodOf(request) ?? method) === "GET") {
    const result = table.match(callMethod, host, path);
    if (method === "GET" || (result?.outcome === "matched" && result.route.cors)) return result;
  }
  if (method !== "OPTIONS") return table.match(method, host, path);

  const withCors = (result: LookupResult) =>
    result?.outcome === "matched" && result.route.cors ? result : undefined;
  const requestedMethod = preflightMethodOf(request);
  const requested = requestedMethod ? table.match(requestedMethod, host, path) : undefined;
  const result = withCors(requested) ?? table.match(method, host, path);
  // The CORS policy of another route must not open a route that has none.
  if (requested?.outcome === "matched") return result;
  const other = result?.outcome === "method-not-allowed" ? result.allow[0] : undefined;
  return (other && withCors(table.match(other, host, path))) || result;
}

function isRead({ method }: IncomingMessage): boolean {
  return method === "GET" || method === "OPTIONS";
}

function asksForCauses({ headers }: IncomingMessage): boolean {
  return String(headers["x-fission-debug"]).toLowerCase() === "true";
}

function sendVersion(response: ServerResponse): void {
  sendJson(response, 200, {
    Build: { GitCommit: "", BuildDate: "", Version: `v${VERSION}` },
    ServerTime: {
      Timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
      CurrentTime: new Date().toISOString(),
    },
  });
}
