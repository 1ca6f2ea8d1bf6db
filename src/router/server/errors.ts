/** Sends the router's own error responses, and counts them. */

import { COMPONENT_HEADER, REQUEST_ID_HEADER, type RouterError } from "../../api/protocol.ts";
import { sendJson, sendText } from "../../base/http-server.ts";
import type { Metrics } from "../../base/metrics.ts";
import { idsOf, traceIdIn } from "../../base/tracing.ts";
import { CHALLENGES, FAILURES, type RouterFailure } from "./failures.ts";
import type { RequestContext } from "./request-context.ts";

const failureCounts = new Map<RouterFailure["reason"], number>();

export function registerFailureMetrics(metrics: Metrics): void {
  metrics.counter(
    "fission_invocation_failures_total",
    "Error responses that the router itself has sent.",
    () => [...failureCounts].map(([reason, count]) => [{ component: FAILURES[reason][1], reason }, count]),
    ["component", "reason"],
  );
}

export function sendFailure(
  context: RequestContext,
  { reason, message: cause, budget, quota }: RouterFailure,
): void {
  const { response, requestId, maySeeCauses, structuredErrors, cors, fn, version } = context;
  context.failedWith = reason;
  failureCounts.set(reason, (failureCounts.get(reason) ?? 0) + 1);
  const [status, component, hint] = FAILURES[reason];
  if (fn && (status === 500 || status === 504)) {
    const fields = { tenant: fn.namespace, function: fn.name, version, reason, ...idsOf(context) };
    context.warn?.(`${fn.namespace} ${reason}`, "a call failed", fields);
  }
  // After the response has begun, only closing the connection can tell the client that it is incomplete.
  if (response.headersSent) return void response.destroy();
  context.onStatus?.(status);
  for (const [name, value = ""] of Object.entries(cors?.applyTo({}, response.req) ?? {}))
    response.setHeader(name, value);
  response.setHeader(COMPONENT_HEADER, component).setHeader(REQUEST_ID_HEADER, requestId);
  const challenge = CHALLENGES[reason];
  if (challenge) response.setHeader("www-authenticate", challenge);
  if (status === 429) response.setHeader("retry-after", 1);
  if (status === 503) response.setHeader("retry-after", reason === "store_unavailable" ? 5 : 60);

  const message = maySeeCauses ? cause : undefined;
  if (!structuredErrors) return sendText(response, status, message ? `${hint}\n${message}` : hint);
  const traceId = traceIdIn(context.traceparent);
  const body: RouterError = { component, reason, budget, quota, message, hint, requestId, traceId };
  sendJson(response, status, body);
}
