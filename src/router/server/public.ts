import type { IncomingMessage, ServerResponse } from "node:http";
import { sendJson, sendText, splitTarget, type Handler } from "../../base/http-server.ts";
import { upgradeOf } from "../../base/http-upgrade.ts";
import { VERSION } from "../../base/version.ts";
import { preflightOf, refusePreflight } from "./cors.ts";
import { sendFailure, type Caller } from "./errors.ts";
import { withheldFromPublic } from "../proxy/headers.ts";
import { invoke, receive, type Functions, type Reporting } from "./pipeline.ts";
import { decodePath, forwardedPath } from "./paths.ts";
import type { Found, RouteTable } from "../routing/route-table.ts";
import { pickTarget } from "../routing/route.ts";
import { countWhenOver } from "../telemetry/canary-stats.ts";
import { checkToken, logIn, type TokenSettings } from "./jwt.ts";

export interface PublicSettings extends Reporting {
  /** Who is shown the cause of an error: nobody, those who send `X-Fission-Debug`, or all. */
  showCauses: "never" | "on-request" | "always";
  useEncodedPath: boolean;
  /** Absent means that callers need no token. */
  tokens?: TokenSettings;
}

/** The port opens only once the routes are known, so both always pass. */
const PROBES = ["/router-healthz", "/readyz"];
const OWN_PATHS = [...PROBES, "/_version"];

/** Serves the tenants' routes. The router's own few paths come first, or a template such as `/{page}` would take them. */
export function publicListener(table: RouteTable, functions: Functions, settings: PublicSettings): Handler {
  const { showCauses, useEncodedPath, tokens } = settings;
  const isWithheld = withheldFromPublic(tokens !== undefined);

  const serve = (caller: Caller, found: Found, rawPath: string, query: string) => {
    const { response, cors } = caller;
    if (rawPath === "/_version" && isRead(response.req))
      return sendVersion(response.setHeader("vary", "Origin"));
    if (!found)
      return rawPath === "/" ? sendText(response, 200, "") : sendFailure(caller, { reason: "no_route" });
    if ("held" in found) return sendFailure(caller, { reason: "no_route" });
    if ("allow" in found) {
      response.setHeader("allow", found.allow.join(", "));
      return sendFailure(caller, { reason: "method_not_allowed" });
    }
    if (cors && upgradeOf(response.req) && !cors.allowsUpgrade(response.req))
      return sendFailure(caller, { reason: "origin_not_allowed" });
    const { route, params } = found;
    const path = forwardedPath(route, rawPath, useEncodedPath);
    const fn = pickTarget(route, Math.random());
    const count = fn && route.tally?.counts[fn.name];
    if (count) countWhenOver(caller, count);
    invoke(caller, functions, { fn, path, query, params, isWithheld, route: route.path });
  };

  return (request, response) => {
    const { path: rawPath, query } = splitTarget(request.url);
    if (OWN_PATHS.includes(rawPath) && preflightOf(request)) return refusePreflight(response);
    if (PROBES.includes(rawPath) && isRead(request))
      return sendText(response.setHeader("vary", "Origin"), 200, "");

    const maySeeCauses = showCauses === "always" || (showCauses === "on-request" && asksForCauses(request));
    const caller = receive(response, maySeeCauses, settings);
    const decoded = decodePath(rawPath);
    if (decoded === undefined) return sendFailure(caller, { reason: "bad_request" });
    if (decoded === tokens?.loginPath) return logIn(caller, tokens);

    const found = find(table, request, useEncodedPath ? rawPath : decoded);
    const cors = (caller.cors = found && "route" in found ? found.route.cors : undefined);
    // A browser sends no token with a preflight. This one reaches no function, so it needs none.
    if (cors && preflightOf(request))
      return cors.answerPreflight(response)
        ? undefined
        : sendFailure(caller, { reason: "origin_not_allowed" });

    if (!tokens) return serve(caller, found, rawPath, query);
    return checkToken(request, tokens).then((refusal) =>
      refusal ? sendFailure(caller, refusal) : serve(caller, found, rawPath, query),
    );
  };
}

/**
 * A route with CORS takes OPTIONS without claiming it, so that two of them can share a path. A preflight goes to the
 * one that will get the request that it asks about.
 */
function find(table: RouteTable, request: IncomingMessage, path: string): Found {
  const { method = "GET", headers } = request;
  const host = headers.host ?? "";
  if (method !== "OPTIONS") return table.match(method, host, path);

  const withCors = (found: Found) => (found && "route" in found && found.route.cors ? found : undefined);
  const asked = preflightOf(request);
  const meant = asked ? table.match(asked, host, path) : undefined;
  const found = withCors(meant) ?? table.match(method, host, path);
  // Another route's consent would open one that has given none.
  if (meant && "route" in meant) return found;
  const other = found && "allow" in found ? found.allow[0] : undefined;
  return (other && withCors(table.match(other, host, path))) || found;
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
