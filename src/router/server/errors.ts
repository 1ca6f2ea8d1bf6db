import type { ServerResponse } from "node:http";
import { COMPONENT_HEADER, REQUEST_ID_HEADER, type RouterError } from "../../api/protocol.ts";
import type { BudgetName } from "../../api/tenants.ts";
import { sendJson, sendText } from "../../base/http-server.ts";
import type { Fields } from "../../base/log.ts";
import type { Metrics } from "../../base/metrics.ts";
import { idsOf, traceIdIn, type Span } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Cors } from "./cors.ts";

const SEE_FUNCTION = 'Its owner can see why with "clad fn list".';
const GET_TOKEN = '"clad token create" gives a new one.';
const SEE_LOG = 'Its owner can see its output with "clad fn log".';

/** Every error that the router makes itself, by reason. */
const FAILURES = {
  bad_request: [400, "router", "The request's path cannot be read. Check its percent-escapes."],
  unauthorized: [
    401,
    "router",
    'This port takes signed requests only. Use "clad fn test", or a route on the public port.',
  ],
  bad_login: [400, "router", 'Send a JSON object with "username" and "password".'],
  wrong_credentials: [401, "router", "The name or the password is wrong."],
  token_required: [401, "router", `Send the header "Authorization: Bearer TOKEN". ${GET_TOKEN}`],
  token_expired: [401, "router", `The token has expired. ${GET_TOKEN}`],
  token_invalid: [401, "router", `The token is not one of this router's, or is not valid yet. ${GET_TOKEN}`],
  origin_not_allowed: [403, "router", "The route's corsConfig does not list this origin."],
  no_route: [
    404,
    "router",
    'No route matches this path. "clad route list -A" shows every route, and why one is not served.',
  ],
  no_function: [
    404,
    "router",
    'No tenant has this function. "clad fn list -A" shows every function, and why one is not served.',
  ],
  reserved_path: [
    404,
    "router",
    "This path is how a runtime is told to load code, so it is never forwarded.",
  ],
  method_not_allowed: [
    405,
    "router",
    "The route does not take this method. The Allow header lists those that it takes.",
  ],
  body_too_large: [413, "router", "The body is larger than this port takes."],
  capacity_exceeded: [
    429,
    "executor",
    "Every pod of the function is busy. Try again, or raise its concurrency.",
  ],
  budget_exceeded: [
    429,
    "router",
    "The tenant is over its budget. Try again, or ask its administrator to raise it.",
  ],
  router_busy: [
    429,
    "router",
    "The tenant has its share of what this router can hold. Try again, or ask an administrator for more routers.",
  ],
  tenant_suspended: [
    503,
    "router",
    'The tenant is suspended. An administrator can run "clad tenant resume".',
  ],
  quota_exceeded: [
    503,
    "executor",
    "A ResourceQuota of the tenant leaves no room for a pod. Free some, or ask its administrator to raise it.",
  ],
  specialization_failed: [500, "executor", `The function cannot start. ${SEE_FUNCTION}`],
  executor_unavailable: [
    500,
    "executor",
    "The function has no pod, and the executor that starts them does not answer.",
  ],
  connection_refused: [500, "function", `The function's pods refuse connections. ${SEE_LOG}`],
  dial_error: [
    500,
    "function",
    "The function's pods cannot be reached. Check their nodes and any NetworkPolicy.",
  ],
  function_error: [500, "function", `The function's pod broke off the exchange. ${SEE_LOG}`],
  function_timeout: [
    504,
    "timeout",
    "The function took longer than its timeout. Its owner can raise --fntimeout.",
  ],
  stream_idle: [
    504,
    "timeout",
    "The function sent nothing for too long. Its owner can raise --streamingidletimeout.",
  ],
  stream_max_duration: [
    504,
    "timeout",
    "The stream lasted too long. Its owner can raise --streamingmaxduration.",
  ],
} as const satisfies Record<string, [status: number, component: RouterError["component"], hint: string]>;

export interface Failure {
  reason: keyof typeof FAILURES;
  /** The cause. It can quote a tenant's code, so not every caller is shown it. */
  message?: string;
  budget?: BudgetName;
  /** With `quota_exceeded`: the ResourceQuota's name. */
  quota?: string;
}

/** One request, and how it is to be answered. */
export interface Caller {
  response: ServerResponse;
  requestId: string;
  /** That of its `span`, or else the caller's own. */
  traceparent?: string;
  span?: Span;
  maySeeCauses: boolean;
  structuredErrors: boolean;
  /** That of its route. */
  cors?: Cors;
  /** What came of it, for the access log. */
  fn?: Ref;
  failedWith?: Failure["reason"];
  /** Told the status of the answer as that begins. */
  onStatus?: (status: number) => void;
  /** For the operator, when a function could not be reached. */
  warn?: (subject: string, message: string, fields: Fields) => void;
}

const sent = new Map<Failure["reason"], number>();

export function observeFailures(metrics: Metrics): void {
  metrics.counter(
    "fission_invocation_failures_total",
    "Errors that the router has answered with itself.",
    () => [...sent].map(([reason, count]) => [{ component: FAILURES[reason][1], reason }, count]),
    ["component", "reason"],
  );
}

export function sendFailure(caller: Caller, { reason, message: cause, budget, quota }: Failure): void {
  const { response, requestId, maySeeCauses, structuredErrors, cors, fn } = caller;
  caller.failedWith = reason;
  sent.set(reason, (sent.get(reason) ?? 0) + 1);
  const [status, component, hint] = FAILURES[reason];
  if (fn && (status === 500 || status === 504)) {
    const fields = { tenant: fn.namespace, function: fn.name, reason, ...idsOf(caller) };
    caller.warn?.(`${fn.namespace} ${reason}`, "a call failed", fields);
  }
  // Once an answer has begun, only a broken connection can say that it is incomplete.
  if (response.headersSent) return void response.destroy();
  caller.onStatus?.(status);
  for (const [name, value = ""] of Object.entries(cors?.applyTo({}, response.req) ?? {}))
    response.setHeader(name, value);
  response.setHeader(COMPONENT_HEADER, component).setHeader(REQUEST_ID_HEADER, requestId);
  if (reason.startsWith("token_")) response.setHeader("www-authenticate", "Bearer");
  if (status === 429) response.setHeader("retry-after", 1);
  if (status === 503) response.setHeader("retry-after", 60);

  const message = maySeeCauses ? cause : undefined;
  if (!structuredErrors) return sendText(response, status, message ? `${hint}\n${message}` : hint);
  const traceId = traceIdIn(caller.traceparent);
  const body: RouterError = { component, reason, budget, quota, message, hint, requestId, traceId };
  sendJson(response, status, body);
}
