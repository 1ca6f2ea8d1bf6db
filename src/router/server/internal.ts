import type { IncomingMessage } from "node:http";
import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { isDnsLabel } from "../../api/names.ts";
import { CANARY_STATS_PATH, POD_USAGE_PATH } from "../../api/protocol.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { NAMESPACE_HEADER } from "../../auth/sign.ts";
import { verificationOf, verifiedJson, type Candidate } from "../../auth/verify.ts";
import { HttpError, sendJson, splitTarget, type Handler } from "../../base/http-server.ts";
import { TooLargeError } from "../../base/streams.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import type { ActivitySource } from "./usage-report.ts";
import { withoutOrigin, type ConnectorGrants } from "./keda-auth.ts";
import { preflightOf, refusePreflight } from "./cors.ts";
import { sendFailure } from "./errors.ts";
import { NoRoomError, type HeldBodies } from "../limits/body-buffer.ts";
import { invoke, receive, type Functions, type Reporting } from "./pipeline.ts";
import { internalTargets } from "./paths.ts";
import type { RouteTable } from "../routing/route-table.ts";

/** Serves every Function by name, to those with the `router-internal` key, its tenant's key or its connector's token. */
export function internalListener(
  functions: Functions & {
    table: Pick<RouteTable, "get">;
    bodies: HeldBodies;
    grantsOf: ConnectorGrants;
    activityOf: ActivitySource;
  },
  keys: MasterKeyring | undefined,
  reporting: Reporting,
): Handler {
  const { fleet, table, bodies, grantsOf, activityOf } = functions;
  /** What other components and the CLI ask of the router itself. */
  const questions = new Map<string, (request: IncomingMessage) => Promise<unknown>>()
    // The CLI asks, to learn whether the API server can connect to us.
    .set("/healthz", () => Promise.resolve({}))
    .set(POD_USAGE_PATH, async (request) => {
      const { retire, windowMs } = await verifiedJson(request, keys?.("router-internal"));
      if (!Array.isArray(retire) || typeof windowMs !== "number")
        throw new HttpError(400, "Send retire and windowMs.");
      return fleet.usage({ retire: retire.map(String), windowMs });
    })
    .set(CANARY_STATS_PATH, async (request) => {
      const { namespace, name } = await verifiedJson(request, keys?.("router-internal"));
      const tally = table.get({ namespace: String(namespace), name: String(name) })?.tally;
      if (!tally) throw new HttpError(404, "No such route with weights is served here.");
      return tally;
    })
    .set(USAGE_REPORT_PATH, (request) => {
      const verification = verificationOf(request, keys?.("router-internal"));
      const signer = keys && verification?.match(signers(request, keys)).namespace;
      const asked = new URLSearchParams(splitTarget(request.url).query).get("tenant");
      return activityOf(signer ?? asked ?? undefined);
    });

  return async (request, response) => {
    if (preflightOf(request)) return refusePreflight(response);
    request.url = withoutOrigin(request.url);
    const { path, query } = splitTarget(request.url);
    const answer = questions.get(path);
    if (answer) return sendJson(response, 200, await answer(request));

    const caller = receive(response, true, reporting);
    try {
      const granted = grantsOf(request);
      // The signature covers the body, so none of it is passed on before all of it is here.
      const verification =
        granted.length > 0 ? undefined : verificationOf(request, keys?.("router-internal"));
      const accepted = keys ? signers(request, keys) : [];
      const body = await bodies.read(request);
      const tenant = verification?.update(body).match(accepted).namespace;
      const mayCall = (fn: Ref) =>
        granted.length > 0 ? granted.includes(keyOf(fn)) : tenant === undefined || fn.namespace === tenant;
      const target = internalTargets(path).find(({ fn }) => mayCall(fn) && fleet.dispatcherFor(fn));
      const onEnd = target && bodies.keep(body, target.fn.namespace);
      invoke(caller, functions, {
        fn: target?.fn,
        path: target?.rest ?? "/",
        query,
        params: [],
        body,
        onEnd,
      });
    } catch (error) {
      if (error instanceof TooLargeError)
        sendFailure(caller, { reason: "body_too_large", message: error.message });
      else if (error instanceof NoRoomError)
        sendFailure(caller, { reason: "router_busy", message: error.message });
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
