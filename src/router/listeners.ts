import type { IncomingMessage, ServerResponse } from "node:http";
import { isDnsLabel } from "../api/names.ts";
import { USAGE_PATH } from "../api/protocol.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { NAMESPACE_HEADER } from "../auth/sign.ts";
import { Verification, verifiedJson, type Candidate } from "../auth/verify.ts";
import { bodyOf, HttpError, sendJson, sendText, splitTarget, type Handler } from "../base/http-server.ts";
import { MIB, readAll, TooLargeError } from "../base/streams.ts";
import { VERSION } from "../base/version.ts";
import { Exchange, type Invocation } from "./exchange.ts";
import { sendFailure, type Caller } from "./failures.ts";
import type { Fleet } from "./fleet.ts";
import type { Gate } from "./gate.ts";
import { requestIdOf } from "./headers.ts";
import { decodePath, forwardedPath, internalTargets, isSpecializePath } from "./paths.ts";
import type { RouteTable } from "./route-table.ts";
import { pickTarget } from "./route.ts";

/** Who is shown the cause of an error on the public listener: nobody, those who send `X-Fission-Debug`, or all. */
export type ShowCauses = "never" | "on-request" | "always";

interface Functions {
  fleet: Fleet;
  gate: Gate;
}

const INTERNAL_BODY_LIMIT = 64 * MIB;

/** Serves the tenants' routes, and behind them the router's own few paths. */
export function publicListener(
  table: RouteTable,
  { fleet, gate }: Functions,
  showCauses: ShowCauses,
): Handler {
  return (request, response) => {
    const { method = "GET", headers } = request;
    const maySeeCauses =
      showCauses === "always" || (showCauses === "on-request" && headers["x-fission-debug"] === "true");
    const caller = { response, requestId: requestIdOf(request), maySeeCauses };
    const { path: rawPath, query } = splitTarget(request.url);
    const path = decodePath(rawPath);
    if (path === undefined) return sendFailure(caller, { reason: "bad_request" });

    // Ahead of the table, or a template such as /{page} would take the probes.
    const own = method === "GET" && OWN_PATHS.get(path);
    if (own) return own(response);

    const match = table.match(method, headers.host?.toLowerCase() ?? "", path);
    if (!match)
      return path === "/" ? sendText(response, 200, "") : sendFailure(caller, { reason: "no_route" });
    if ("allow" in match) {
      response.setHeader("allow", match.allow.join(", "));
      return sendFailure(caller, { reason: "method_not_allowed" });
    }
    const fn = pickTarget(match.route, Math.random());
    const dispatcher = fn && fleet.dispatcherFor(fn);
    invoke(request, caller, gate, {
      dispatcher,
      path: forwardedPath(match.route, rawPath),
      query,
      params: match.params,
    });
  };
}

/** Serves every Function by name, to callers that hold the `router-internal` key or that of the Function's tenant. */
export function internalListener({ fleet, gate }: Functions, keys: MasterKeyring | undefined): Handler {
  return async (request, response) => {
    const { path, query } = splitTarget(request.url);
    if (path === USAGE_PATH) {
      const { retire, windowMs } = await verifiedJson(request, keys?.("router-internal"));
      if (!Array.isArray(retire) || typeof windowMs !== "number")
        throw new HttpError(400, "Send retire and windowMs.");
      return sendJson(response, 200, fleet.usage({ retire: retire.map(String), windowMs }));
    }

    const caller = { response, requestId: requestIdOf(request), maySeeCauses: true };
    try {
      // The signature covers the body, so none of it is passed on before all of it is here.
      const verification = keys && new Verification(request);
      const body = await readAll(bodyOf(request), INTERNAL_BODY_LIMIT);
      const tenant = keys && verification?.update(body).match(signers(request, keys)).namespace;
      const target = internalTargets(path).find(
        ({ fn }) => (tenant === undefined || fn.namespace === tenant) && fleet.dispatcherFor(fn),
      );
      const dispatcher = target && fleet.dispatcherFor(target.fn);
      invoke(request, caller, gate, { dispatcher, path: target?.rest ?? "/", query, params: [], body });
    } catch (error) {
      if (error instanceof TooLargeError)
        sendFailure(caller, { reason: "body_too_large", message: error.message });
      else if (error instanceof HttpError)
        sendFailure(caller, { reason: "unauthorized", message: error.message });
      else throw error;
    }
  };
}

/** A tenant's members hold its storage key, and sign as they do for storage. */
function signers({ headers }: IncomingMessage, keys: MasterKeyring): Candidate[] {
  const namespace = headers[NAMESPACE_HEADER];
  const ofTenant =
    typeof namespace === "string" && isDnsLabel(namespace)
      ? keys("storagesvc", namespace).map((key) => ({ key, namespace }))
      : [];
  return [...ofTenant, ...keys("router-internal").map((key) => ({ key }))];
}

type Destination = Partial<Pick<Invocation, "dispatcher" | "body">> &
  Pick<Invocation, "params"> & { path: string; query: string };

function invoke(
  request: IncomingMessage,
  caller: Caller,
  gate: Gate,
  { dispatcher, path, query, params, body }: Destination,
): void {
  if (!dispatcher) return sendFailure(caller, { reason: "no_function" });
  if (isSpecializePath(path)) return sendFailure(caller, { reason: "reserved_path" });
  const { response, requestId, maySeeCauses } = caller;
  const refusal = gate.admit(dispatcher.tenant, response);
  if (refusal) return sendFailure(caller, refusal);
  new Exchange({
    request,
    response,
    requestId,
    maySeeCauses,
    dispatcher,
    target: path + query,
    params,
    body,
  }).start();
}

const OWN_PATHS = new Map<string, (response: ServerResponse) => void>([
  ["/router-healthz", (response) => sendText(response, 200, "")],
  // The port opens only once the routes are known.
  ["/readyz", (response) => sendText(response, 200, "")],
  [
    "/_version",
    (response) =>
      sendJson(response, 200, {
        Build: { GitCommit: "", BuildDate: "", Version: `v${VERSION}` },
        ServerTime: {
          Timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
          CurrentTime: new Date().toISOString(),
        },
      }),
  ],
]);
