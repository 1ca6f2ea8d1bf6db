/** Accepts a request as an async call, and responds to a request for a call's state. */

import type { ServerResponse } from "node:http";
import { functionRefOf } from "../../api/function-target.ts";
import {
  DEDUP_KEY_HEADER,
  ID_PREFIX,
  INVOCATION_ID_HEADER,
  INVOKE_MODE_HEADER,
  MAX_BODY_BYTES,
  RUN_AFTER_HEADER,
  withReadableBody,
  type StoredRequest,
} from "../../api/invocations.ts";
import { REQUEST_ID_HEADER } from "../../api/protocol.ts";
import { storeNameOf, type StoreClient } from "../../api/store-protocol.ts";
import { sha256 } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { hasBody, sendJson } from "../../base/http-server.ts";
import { TooLargeError } from "../../base/streams.ts";
import type { Ref } from "../../kube/objects.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import type { BackendRegistry } from "../balancer/backend-registry.ts";
import { BodyBuffer, BufferFullError } from "../limits/body-buffer.ts";
import { clientHeaders, forwardedFor } from "../proxy/headers.ts";
import { sendFailure } from "../server/errors.ts";
import type { RouterFailure } from "../server/failures.ts";
import { isReserved, sendNoFunction, type Destination, type PipelineDeps } from "../server/pipeline.ts";
import type { RequestContext } from "../server/request-context.ts";
import { Batcher } from "./batcher.ts";
import { dueTimeFrom, policyOf } from "./policy.ts";
import { STATUS_QUERY, statusQueryIn } from "./status-query.ts";

/** The function gets none of these, or it would pass them on with its own calls. */
const NOT_STORED = new Set([INVOKE_MODE_HEADER, DEDUP_KEY_HEADER, RUN_AFTER_HEADER, "content-length"]);

export class AsyncCalls {
  readonly #client: StoreClient | undefined;
  readonly #batcher: Batcher | undefined;
  readonly #identities: TenantSet["identities"];
  readonly #functions: BackendRegistry["functions"];
  readonly #bodies = new BodyBuffer();

  constructor(client: StoreClient | undefined, tenants: TenantSet, functions: BackendRegistry["functions"]) {
    this.#client = client;
    this.#batcher = client && new Batcher(client);
    this.#identities = tenants.identities;
    this.#functions = functions;
  }

  /** Returns false, and does nothing, if the request is for the function itself. */
  handle(context: RequestContext, deps: PipelineDeps, destination: Destination): boolean {
    const { method, headers } = context.response.req;
    const isForStatus = method === "GET" && statusQueryIn(destination.query) !== undefined;
    const mode = headers[INVOKE_MODE_HEADER];
    const isAsked = (mode !== undefined && /^async$/i.test(String(mode))) || RUN_AFTER_HEADER in headers;
    if (!isForStatus && !isAsked && destination.invocationMode !== "async") return false;
    void this.#serve(context, deps, destination, isForStatus)
      .catch((error: unknown) => failureOf(error))
      .then((failure) => {
        destination.onEnd?.();
        if (failure) sendFailure(context, failure);
      });
    return true;
  }

  async #serve(context: RequestContext, deps: PipelineDeps, destination: Destination, isForStatus: boolean) {
    const { fn, path, invocationMode } = destination;
    const balancer = fn && deps.registry.balancerFor(fn);
    if (!balancer) return sendNoFunction(context, destination);
    context.fn = balancer.fn;
    if (!isForStatus && invocationMode === "sync") return { reason: "async_refused" } as const;
    if (isReserved(balancer, path)) return { reason: "reserved_path" } as const;
    const admission = deps.tenantLimiter.admit(fn.namespace);
    if (typeof admission !== "function") return admission;
    deps.connections.markActive(context.response);
    const serving = isForStatus
      ? this.#sendState(context, balancer.fn, destination)
      : this.#accept(context, balancer.target, destination);
    return serving.finally(admission);
  }

  /** `target` is never an alias, so every attempt runs the version that the alias had at this time. */
  async #accept(
    context: RequestContext,
    target: Ref,
    destination: Destination,
  ): Promise<RouterFailure | undefined> {
    const { response } = context;
    const { headers, method = "GET" } = response.req;
    if (!this.#batcher) return { reason: "async_disabled" };
    const runAfter = headers[RUN_AFTER_HEADER];
    const runAt = runAfter === undefined ? undefined : dueTimeFrom(String(runAfter), Date.now());
    if (runAfter !== undefined && runAt === undefined) return { reason: "bad_run_after" };
    if (Number(headers["content-length"] ?? destination.body?.length) > MAX_BODY_BYTES)
      return { reason: "async_body_too_large" };
    const body =
      destination.body ??
      (hasBody(response.req) ? await this.#bodies.read(response.req, MAX_BODY_BYTES) : Buffer.alloc(0));

    const { namespace, name } = functionRefOf(target);
    const key = headers[DEDUP_KEY_HEADER];
    const { trigger: route } = destination;
    const release = this.#bodies.reserve(body, namespace);
    const acceptance = await this.#batcher
      .enqueue(this.#storeOf(namespace), {
        target: target.name,
        route,
        // A caller of one route must not get the id of a call of another, or keep it from being accepted.
        dedup: key ? sha256(JSON.stringify([route ?? [name], key])) : undefined,
        runAt,
        policy: JSON.stringify(
          policyOf(name, (each) => this.#functions.get({ namespace, name: each })?.spec.invocation),
        ),
        request: JSON.stringify(storedRequestOf(context, destination, body)),
      })
      .finally(release);
    if ("overBudget" in acceptance) return { reason: "backlog_full", budget: acceptance.overBudget };

    const invocationId = ID_PREFIX + acceptance.id;
    // A browser would read a path that begins with two slashes as another host.
    const location = `${(response.req.url ?? "/").replace(/\?.*/s, "").replace(/^[/\\]{2,}/, "/")}${STATUS_QUERY}${method}.${acceptance.id}`;
    respond(
      context,
      response.setHeader(INVOCATION_ID_HEADER, invocationId).setHeader("location", location),
      202,
      { invocationId },
    );
    return undefined;
  }

  async #sendState(
    context: RequestContext,
    fn: Ref,
    { query, trigger }: Destination,
  ): Promise<RouterFailure | undefined> {
    if (!this.#client) return { reason: "async_disabled" };
    const call = await this.#client("getInvocation", this.#storeOf(fn.namespace), {
      id: statusQueryIn(query)?.id ?? "",
    });
    if (!call || (trigger ? call.route !== trigger : call.function !== fn.name))
      return { reason: "no_invocation" };
    const { id, state, attempts, enqueuedAt, nextAttemptAt, finishedAt, reason, response } = call;
    const shown = { id, state, attempts, enqueuedAt, nextAttemptAt, finishedAt, reason };
    if (!finishedAt) context.response.setHeader("retry-after", 1);
    respond(context, context.response, 200, { ...shown, response: response && withReadableBody(response) });
    return undefined;
  }

  #storeOf(namespace: string): string {
    return storeNameOf(namespace, this.#identities.of(namespace));
  }
}

function storedRequestOf(
  context: RequestContext,
  { path, query, prefix, params, isWithheld }: Destination,
  body: Buffer,
): StoredRequest {
  const { response, requestId, authHeaders = [], call } = context;
  const { method = "GET", url, headers } = response.req;
  const own = clientHeaders(response.req, (name) => NOT_STORED.has(name) || (isWithheld?.(name) ?? false));
  return {
    // The response to an attempt has a body.
    method: method === "HEAD" ? "GET" : method,
    path,
    query,
    headers: [...own, ...(headers.host ? ["Host", headers.host] : []), REQUEST_ID_HEADER, requestId],
    body: body.toString("base64"),
    url,
    prefix,
    params,
    callerHeaders: [...authHeaders, ...(call?.headers ?? [])],
    forwardedFor: forwardedFor(response.req),
  };
}

function respond(
  { cors, requestId }: RequestContext,
  response: ServerResponse,
  status: number,
  body: unknown,
): void {
  const headers = cors?.applyTo({}, response.req) ?? {};
  for (const [name, value = ""] of Object.entries(headers)) response.setHeader(name, value);
  if (headers["access-control-allow-origin"])
    response.appendHeader("access-control-expose-headers", "Location, Retry-After, X-Fission-Invocation-Id");
  sendJson(
    response.setHeader(REQUEST_ID_HEADER, requestId).setHeader("cache-control", "no-store"),
    status,
    body,
  );
}

function failureOf(error: unknown): RouterFailure {
  if (error instanceof TooLargeError) return { reason: "async_body_too_large" };
  return {
    reason: error instanceof BufferFullError ? "router_busy" : "store_unavailable",
    message: messageOf(error),
  };
}
