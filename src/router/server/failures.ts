/** Lists every error that the router itself responds with: its reason, status, component and hint. */

import type { RouterError } from "../../api/protocol.ts";
import type { BudgetName } from "../../api/tenants.ts";

const SEE_FUNCTION = 'The function\'s owner can see why with "clad fn list".';
const GET_TOKEN = 'Run "clad token create" to get a token.';
const SEE_LOG = 'The function\'s owner can see its output with "clad fn log".';

export const FAILURES = {
  bad_request: [400, "router", "The request's path is malformed. Check its percent-encoding."],
  unauthorized: [
    401,
    "router",
    'This port accepts only signed requests. Use "clad fn test", or a route on the public port.',
  ],
  bad_login: [400, "router", 'Send a JSON object with "username" and "password".'],
  wrong_credentials: [401, "router", "The username or the password is wrong."],
  token_required: [401, "router", `Send the header "Authorization: Bearer TOKEN". ${GET_TOKEN}`],
  token_expired: [401, "router", `The token has expired. ${GET_TOKEN}`],
  token_invalid: [
    401,
    "router",
    `The token was not signed with this router's key, or is not valid yet. ${GET_TOKEN}`,
  ],
  credential_required: [
    401,
    "router",
    'This route is protected. Send its key or token in the header "Authorization: Bearer TOKEN".',
  ],
  credential_invalid: [
    401,
    "router",
    "This route does not accept the key or token. Ask the route's owner for one.",
  ],
  credential_expired: [401, "router", "The token has expired. Get a new one from its issuer."],
  function_required: [
    401,
    "router",
    "Only a function can make this request. It must use its runtime's invoke helper, which needs internalAuth.enabled=true.",
  ],
  caller_not_allowed: [403, "router", "The caller is known, but this route does not allow it."],
  auth_unavailable: [
    503,
    "router",
    'The router cannot check this route\'s credentials at the moment. Its owner can see why with "clad route list".',
  ],
  origin_not_allowed: [403, "router", "The route's corsConfig does not list this origin."],
  no_route: [
    404,
    "router",
    'No route matches this path. "clad route list -A" shows every route, and the reason for each that is not served.',
  ],
  protected_path: [
    404,
    "router",
    'A protected route has this path, so no other route serves it. Spell the path as that route does, without "." or ".." segments. "clad route list" shows whether the route is ready.',
  ],
  no_function: [
    404,
    "router",
    'No tenant has this function, version or alias. "clad fn list -A" shows every function, and the reason for each that is not served.',
  ],
  reserved_path: [404, "router", "This path tells a runtime to load code, so the router never forwards it."],
  method_not_allowed: [
    405,
    "router",
    "The route does not accept this method. The Allow header lists the methods that it accepts.",
  ],
  body_too_large: [413, "router", "The body is larger than this port accepts."],
  async_body_too_large: [
    413,
    "router",
    "An async call's body can have at most 1 MiB. Store larger data elsewhere, and send its address.",
  ],
  async_refused: [
    400,
    "router",
    "This route has invocationMode sync. Leave out X-Fission-Invoke-Mode and X-Cladding-Run-After.",
  ],
  bad_run_after: [
    400,
    "router",
    "X-Cladding-Run-After must be a duration such as 90s or 2h, or a time such as 2030-01-31T12:00:00Z, within 30 days.",
  ],
  async_disabled: [
    501,
    "router",
    "This install has no state store. An administrator can set the chart's statestore.enabled.",
  ],
  no_invocation: [
    404,
    "router",
    "No call that was accepted here has this id. A finished call is deleted after its tenant's retention.",
  ],
  backlog_full: [
    429,
    "router",
    'The tenant has too many async calls or dead letters. Try again, run "clad fn dlq purge", or ask an administrator to raise the budget.',
  ],
  store_unavailable: [
    503,
    "router",
    "The state store is down or full. Try again with the same X-Fission-Dedup-Key.",
  ],
  capacity_exceeded: [
    429,
    "executor",
    "Every pod of the function is busy. Try again, or raise its concurrency.",
  ],
  budget_exceeded: [
    429,
    "router",
    "The tenant is over its budget. Try again, or ask an administrator to raise the budget.",
  ],
  router_busy: [
    429,
    "router",
    "The tenant is using its whole share of this router's capacity. Try again, or ask an administrator for more router replicas.",
  ],
  tenant_suspended: [
    503,
    "router",
    'The tenant is suspended. An administrator can run "clad tenant resume".',
  ],
  quota_exceeded: [
    503,
    "executor",
    "A ResourceQuota of the tenant leaves no room for a pod. Free some resources, or ask an administrator to raise the quota.",
  ],
  call_too_deep: [
    508,
    "router",
    "Too many functions have called each other in a row. Look for a function that calls itself without end.",
  ],
  call_deadlock: [
    508,
    "router",
    "The called function is waiting for this call, and has no pod with room for it. Raise its concurrency, and do not call it while it loads.",
  ],
  specialization_failed: [500, "executor", `The function cannot start. ${SEE_FUNCTION}`],
  executor_unavailable: [
    500,
    "executor",
    "The function has no pod, and the executor, which starts pods, does not respond.",
  ],
  connection_refused: [500, "function", `The function's pods refuse connections. ${SEE_LOG}`],
  dial_error: [
    500,
    "function",
    "The function's pods cannot be reached. Check their nodes and any NetworkPolicy.",
  ],
  function_error: [
    500,
    "function",
    `The function's pod closed the connection before its response was complete. ${SEE_LOG}`,
  ],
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

const INVALID_TOKEN = 'Bearer error="invalid_token"';

/** The `WWW-Authenticate` header of an error, as RFC 6750 defines it. */
export const CHALLENGES: Partial<Record<RouterFailure["reason"], string>> = {
  token_required: "Bearer",
  token_expired: "Bearer",
  token_invalid: "Bearer",
  credential_required: "Bearer",
  function_required: "Bearer",
  credential_invalid: INVALID_TOKEN,
  credential_expired: `${INVALID_TOKEN}, error_description="The token has expired"`,
  caller_not_allowed: 'Bearer error="insufficient_scope"',
};

export interface RouterFailure {
  reason: keyof typeof FAILURES;
  /** The cause. It can quote a tenant's code, so not every client may see it. */
  message?: string;
  budget?: BudgetName;
  /** With `quota_exceeded`: the ResourceQuota's name. */
  quota?: string;
}
