/**
 * Handles requests on the internal port, which serves every Function by name and a few endpoints of the
 * router itself.
 */

import type { IncomingMessage } from "node:http";
import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { CALL_PATH } from "../../api/function-calls.ts";
import { isDnsLabel } from "../../api/names.ts";
import { CANARY_STATS_PATH, POD_USAGE_PATH, WAKE_PATH } from "../../api/protocol.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { NAMESPACE_HEADER } from "../../auth/sign.ts";
import { verificationOf, verifiedJson, type Candidate } from "../../auth/verify.ts";
import { HttpError, sendJson, splitTarget, type Handler } from "../../base/http-server.ts";
import { TooLargeError } from "../../base/streams.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import type { UsageReportSource } from "./usage-report.ts";
import { withoutOrigin, type ConnectorGrants } from "./keda-auth.ts";
import { aliasEndpoints } from "./alias-endpoints.ts";
import { preflightMethodOf, rejectPreflight } from "./cors.ts";
import { sendFailure } from "./errors.ts";
import { BufferFullError, type BodyBuffer } from "../limits/body-buffer.ts";
import { dispatch, createRequestContext, type PipelineDeps, type ErrorOptions } from "./pipeline.ts";
import { internalTargets } from "./paths.ts";
import type { RouteTable } from "../routing/route-table.ts";
import { DELIVERY_PATH } from "../../api/invocations.ts";
import type { Verifier } from "../async/store-proxy.ts";
import { SECOND } from "../../base/time.ts";

/**
 * Returns the handler. A caller needs the `router-internal` key, its tenant's key, a function's token or a
 * KEDA connector's token.
 */
export function internalListener(
  deps: PipelineDeps & {
    table: Pick<RouteTable, "get">;
    bodies: BodyBuffer;
    grantsOf: ConnectorGrants;
    usageReportOf: UsageReportSource;
    /** Handles the requests that functions send with `invoke`. */
    serveCall?: Handler;
    /** Handles the attempts of async calls. */
    serveDelivery?: Handler;
    storeEndpoints?: (verify: Verifier) => [string, (request: IncomingMessage) => Promise<unknown>][];
  },
  keys: MasterKeyring | undefined,
  errorOptions: ErrorOptions,
): Handler {
  const { registry, table, bodies, grantsOf, usageReportOf, serveCall, serveDelivery } = deps;
  const verify: Verifier = async (request, maxBytes) => {
    const verification = verificationOf(request, keys?.("router-internal"));
    const body = await bodies.read(request, maxBytes);
    return { body, tenant: keys && verification?.update(body).match(acceptedKeys(request, keys)).namespace };
  };
  /** The router's own endpoints, for other components and the CLI. */
  const endpoints = new Map<string, (request: IncomingMessage) => Promise<unknown>>([
    ...aliasEndpoints(registry.aliases, keys),
    ...(deps.storeEndpoints?.(verify) ?? []),
  ])
    // The CLI calls this to check that the API server can connect to the router.
    .set("/healthz", () => Promise.resolve({}))
    .set(POD_USAGE_PATH, async (request) => {
      const { retire, windowMs } = await verifiedJson(request, keys?.("router-internal"));
      if (!Array.isArray(retire) || typeof windowMs !== "number")
        throw new HttpError(400, "The body must have the fields retire and windowMs.");
      return registry.retireAndReportUsage({ retire: retire.map(String), windowMs });
    })
    .set(WAKE_PATH, async (request) => {
      const { namespace, name } = await verifiedJson(request, keys?.("router-internal"));
      await registry.wake(
        { namespace: String(namespace), name: String(name) },
        AbortSignal.timeout(10 * SECOND),
      );
      return {};
    })
    .set(CANARY_STATS_PATH, async (request) => {
      const { namespace, name } = await verifiedJson(request, keys?.("router-internal"));
      const stats = table.get({ namespace: String(namespace), name: String(name) })?.canaryStats;
      if (!stats) throw new HttpError(404, "This router serves no weighted route of that name.");
      return stats;
    })
    .set(USAGE_REPORT_PATH, (request) => {
      const verification = verificationOf(request, keys?.("router-internal"));
      const signer = keys && verification?.match(acceptedKeys(request, keys)).namespace;
      const requestedTenant = new URLSearchParams(splitTarget(request.url).query).get("tenant");
      return usageReportOf(signer ?? requestedTenant ?? undefined);
    });

  return async (request, response) => {
    if (serveCall && request.url?.startsWith(CALL_PATH)) return serveCall(request, response);
    if (preflightMethodOf(request)) return rejectPreflight(response);
    request.url = withoutOrigin(request.url);
    const { path, query } = splitTarget(request.url);
    if (serveDelivery && path === DELIVERY_PATH) return serveDelivery(request, response);
    const endpoint = endpoints.get(path);
    if (endpoint) return sendJson(response, 200, await endpoint(request));

    const context = createRequestContext(response, true, errorOptions);
    try {
      const granted = grantsOf(request);
      // The signature covers the body, so the router forwards nothing until it has read the whole body.
      const verification =
        granted.length > 0 ? undefined : verificationOf(request, keys?.("router-internal"));
      const accepted = keys ? acceptedKeys(request, keys) : [];
      const body = await bodies.read(request);
      const tenant = verification?.update(body).match(accepted).namespace;
      const mayCall = (fn: Ref) =>
        granted.length > 0 ? granted.includes(keyOf(fn)) : tenant === undefined || fn.namespace === tenant;
      const target = internalTargets(path).find(({ fn }) => mayCall(fn) && registry.balancerFor(fn));
      const onEnd = target && bodies.reserve(body, target.fn.namespace);
      dispatch(context, deps, {
        fn: target?.fn,
        path: target?.rest ?? "/",
        query,
        params: [],
        body,
        onEnd,
      });
    } catch (error) {
      if (error instanceof TooLargeError)
        sendFailure(context, { reason: "body_too_large", message: error.message });
      else if (error instanceof BufferFullError)
        sendFailure(context, { reason: "router_busy", message: error.message });
      else if (error instanceof HttpError)
        sendFailure(context, { reason: "unauthorized", message: error.message });
      else throw error;
    }
  };
}

/**
 * Returns the keys that may have signed the request. A tenant's members sign with its storage key, as for
 * storage.
 */
function acceptedKeys({ headers }: IncomingMessage, keys: MasterKeyring): Candidate[] {
  const namespace = headers[NAMESPACE_HEADER];
  const tenantKeys =
    typeof namespace === "string" && isDnsLabel(namespace)
      ? keys("storagesvc", namespace).map((key) => ({ key, namespace }))
      : [];
  return [...tenantKeys, ...keys("router-internal").map((key) => ({ key }))];
}
