import type { ServerResponse } from "node:http";
import { COMPONENT_HEADER, REQUEST_ID_HEADER, type RouterError } from "../api/protocol.ts";
import type { BudgetName } from "../api/tenants.ts";
import { sendJson } from "../base/http-server.ts";

const SEE_FUNCTION = 'Its owner can see why with "clad fn list".';
const SEE_LOG = 'Its owner can see its output with "clad fn log".';

/** Every error that the router makes itself, by reason. */
const FAILURES = {
  bad_request: [400, "router", "The request's path cannot be read. Check its percent-escapes."],
  unauthorized: [
    401,
    "router",
    'This port takes signed requests only. Use "clad fn test", or a route on the public port.',
  ],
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
  function_error: [500, "function", `The function's pod broke off the exchange. ${SEE_LOG}`],
  function_timeout: [
    504,
    "timeout",
    "The function took longer than its timeout. Its owner can raise --fntimeout.",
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

export interface Caller {
  response: ServerResponse;
  requestId: string;
  maySeeCauses: boolean;
}

export function sendFailure(
  { response, requestId, maySeeCauses }: Caller,
  { reason, message, budget, quota }: Failure,
): void {
  // Once an answer has begun, only a broken connection can say that it is incomplete.
  if (response.headersSent) return void response.destroy();
  const [status, component, hint] = FAILURES[reason];
  response.setHeader(COMPONENT_HEADER, component).setHeader(REQUEST_ID_HEADER, requestId);
  if (status === 429) response.setHeader("retry-after", 1);
  if (status === 503) response.setHeader("retry-after", 60);
  const body: RouterError = {
    component,
    reason,
    budget,
    quota,
    message: maySeeCauses ? message : undefined,
    hint,
    requestId,
  };
  sendJson(response, status, body);
}
