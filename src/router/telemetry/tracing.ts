/** Creates the router's span for a request to a function. */

import { statusOf, onResponseClosed } from "../../base/http-server.ts";
import type { Tracer } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import type { RequestContext } from "../server/request-context.ts";

/**
 * Starts the span, which becomes the parent of the function's span. It omits the path and query, which may
 * hold secrets.
 */
export function traceRequest(tracer: Tracer, context: RequestContext, fn: Ref, route: string): void {
  const { response, requestId } = context;
  const { method = "" } = response.req;
  const span = tracer.start(`${method} ${route}`, context.traceparent, {
    kind: "server",
    attributes: {
      "http.request.method": method,
      "http.route": route,
      "cladding.tenant": fn.namespace,
      "faas.name": fn.name,
      "cladding.request_id": requestId,
    },
  });
  context.span = span;
  context.traceparent = span.traceparent;
  onResponseClosed(response, () => {
    const status = statusOf(response);
    span.end({
      attributes: {
        "http.response.status_code": status,
        ...(context.version && { "faas.version": context.version }),
      },
      error: context.failedWith ?? (status >= 500 ? `${status}` : undefined),
    });
  });
}
