/**
 * Handles the requests that functions send with `invoke`. They arrive on the internal listener, so a token that has
 * leaked is of no use outside the cluster.
 */

import type { IncomingMessage, ServerResponse } from "node:http";
import { CALL_PATH, FUNCTION_TOKEN_HEADER } from "../../api/function-calls.ts";
import { verifiedClaims } from "../../auth/function-tokens.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { splitTarget, type Handler } from "../../base/http-server.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import { FunctionCall } from "../auth/function-call.ts";
import { isPlatformHeader } from "../proxy/headers.ts";
import { sendFailure } from "./errors.ts";
import type { RouterFailure } from "./failures.ts";
import { createRequestContext, dispatch, type ErrorOptions, type PipelineDeps } from "./pipeline.ts";

export interface FunctionCallDeps {
  tenants: Pick<TenantSet, "get"> & { identities: Pick<TenantSet["identities"], "of"> };
  /** Serves a request as the public listener does. */
  serveRoute: (
    request: IncomingMessage,
    response: ServerResponse,
    call?: FunctionCall,
  ) => ReturnType<Handler>;
}

type CallTarget = { target: string } & (
  { kind: "function"; name: string } | { kind: "route"; host?: string }
);

/** Parses what follows `CALL_PATH`. `target` is the path and query for the function, or for the route table. */
export function parseCallTarget(text: string): CallTarget {
  if (text.startsWith("/")) return { kind: "route", target: text };
  const [, scheme, first = "", rest = ""] = /^(https?:\/\/)?([^/?]*)\/?(.*)$/is.exec(text) ?? [];
  const target = `/${rest}`;
  return scheme ? { kind: "route", host: first, target } : { kind: "function", name: first, target };
}

export function functionCallHandler(
  deps: PipelineDeps & FunctionCallDeps,
  keys: MasterKeyring | undefined,
  errorOptions: ErrorOptions,
): Handler {
  return (request, response) => {
    const call = authenticate(request, deps.tenants, keys);
    // The causes are about the caller's own tenant. For a route, `serveRoute` decides who sees them.
    const newContext = () => createRequestContext(response, true, errorOptions);
    if (!(call instanceof FunctionCall)) return sendFailure(newContext(), call);

    const called = parseCallTarget(request.url?.slice(CALL_PATH.length) ?? "");
    request.url = called.target;
    if (called.kind === "route") {
      request.headers.host = called.host ?? request.headers.host;
      return deps.serveRoute(request, response, call);
    }
    const context = newContext();
    context.call = call;
    const fn = { namespace: call.caller.namespace, name: called.name };
    dispatch(context, deps, { fn, ...splitTarget(called.target), params: [], isWithheld: isPlatformHeader });
  };
}

function authenticate(
  { headers }: IncomingMessage,
  tenants: FunctionCallDeps["tenants"],
  keys: MasterKeyring | undefined,
): FunctionCall | RouterFailure {
  const refused = (message: string) => ({ reason: "function_required", message }) as const;
  if (!keys) return refused("Functions have no tokens, because the chart has internalAuth.enabled=false.");
  const token = String(headers[FUNCTION_TOKEN_HEADER]);
  const claims = verifiedClaims(token, (tenant) => (tenants.get(tenant) ? keys("fetcher", tenant) : []));
  if (!claims)
    return refused("The function's token is missing, or no current key of a tenant has signed it.");
  if (claims.expiresAt <= Date.now())
    return refused(
      "The function's token has expired. Read its file for each call, and check the nodes' clocks.",
    );
  const { namespace } = claims.fn;
  if (tenants.get(namespace)?.phase === "suspended") return { reason: "tenant_suspended" };
  return new FunctionCall(claims.fn, tenants.identities.of(namespace), headers);
}
