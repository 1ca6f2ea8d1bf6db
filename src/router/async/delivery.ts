/** Handles an attempt that the state store sends: it restores the request that was accepted, and proxies it. */

import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { functionRefOf, parseQualifiedName } from "../../api/function-target.ts";
import { ID_PREFIX, MAX_BODY_BYTES, type Delivery, type StoredRequest } from "../../api/invocations.ts";
import { isDnsLabel } from "../../api/names.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { NAMESPACE_HEADER } from "../../auth/sign.ts";
import { verificationOf } from "../../auth/verify.ts";
import { messageOf } from "../../base/errors.ts";
import { HttpError, splitTarget, type Handler } from "../../base/http-server.ts";
import { BodyBuffer, BufferFullError } from "../limits/body-buffer.ts";
import { sendFailure } from "../server/errors.ts";
import { createRequestContext, invoke, type ErrorOptions, type PipelineDeps } from "../server/pipeline.ts";

export function deliveryHandler(
  deps: PipelineDeps,
  keys: MasterKeyring | undefined,
  errorOptions: ErrorOptions,
): Handler {
  const bodies = new BodyBuffer();
  return async (request, response) => {
    const namespace = String(request.headers[NAMESPACE_HEADER]);
    const { target, id, attempt, depth } = Object.fromEntries(
      new URLSearchParams(splitTarget(request.url).query),
    ) as Delivery;
    let stored: StoredRequest;
    try {
      if (!isDnsLabel(namespace)) throw new HttpError(401, "The request names no tenant.");
      const verification = verificationOf(request, keys?.("statestore"));
      const text = await bodies.read(request, 2 * MAX_BODY_BYTES);
      if (keys)
        verification?.update(text).match(keys("statestore", namespace).map((key) => ({ key, namespace })));
      stored = JSON.parse(text.toString()) as StoredRequest;
    } catch (error) {
      const reason = error instanceof BufferFullError ? "router_busy" : "unauthorized";
      return sendFailure(createRequestContext(response, true, errorOptions), {
        reason,
        message: messageOf(error),
      });
    }
    const invocation = { Id: ID_PREFIX + id, Attempt: attempt, Depth: depth };
    restore(
      request,
      stored,
      Object.entries(invocation).flatMap(([name, value]) => [`X-Fission-Invocation-${name}`, value]),
    );

    // The causes of the router's errors are left out, since a caller can read the response as the call's result.
    const context = createRequestContext(response, false, errorOptions);
    context.isDelivery = true;
    context.authHeaders = stored.callerHeaders;
    context.forwardedFor = stored.forwardedFor;
    const fn = { namespace, name: target };
    const isVersionGone = parseQualifiedName(target).version && !deps.registry.balancerFor(fn);
    const { path, query, prefix, params = [] } = stored;
    const body = Buffer.from(stored.body, "base64");
    invoke(context, deps, { fn: isVersionGone ? functionRefOf(fn) : fn, path, query, prefix, params, body });
  };
}

function restore(request: IncomingMessage, stored: StoredRequest, addedHeaders: string[]): void {
  const headers: IncomingHttpHeaders = {};
  for (let i = 0; i < stored.headers.length; i += 2)
    headers[stored.headers[i]?.toLowerCase() ?? ""] = stored.headers[i + 1];
  const rawHeaders = [...stored.headers, ...addedHeaders];
  Object.assign(request, { method: stored.method, url: stored.url ?? stored.path, headers, rawHeaders });
}
