/**
 * Implements the steps that both listeners share: create the request's context, admit the request and proxy
 * it.
 */

import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { sharesOf } from "../../api/alias-targets.ts";
import { functionRefOf } from "../../api/function-target.ts";
import { REQUEST_ID_HEADER } from "../../api/protocol.ts";
import type { Logger } from "../../base/log.ts";
import { traceContextFrom, type Tracer } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import { logAccess } from "../telemetry/access-log.ts";
import type { FunctionMetrics } from "../telemetry/metrics.ts";
import type { ConnectionLimiter } from "../limits/connection-limiter.ts";
import { ProxyRequest, type ProxyOptions } from "../proxy/proxy-request.ts";
import { sendFailure } from "./errors.ts";
import type { RouterFailure } from "./failures.ts";
import type { RequestContext } from "./request-context.ts";
import type { BackendRegistry } from "../balancer/backend-registry.ts";
import type { TenantLimiter } from "../limits/tenant-limiter.ts";
import { INTERNAL_ROUTE, isSpecializePath, ROUTE_MISS_HEADER } from "./paths.ts";
import { countOnClose } from "../telemetry/canary-stats.ts";
import type { AliasTable } from "../balancer/alias-table.ts";
import type { LoadBalancer } from "../balancer/load-balancer.ts";
import { traceRequest } from "../telemetry/tracing.ts";

export interface PipelineDeps {
  registry: Pick<BackendRegistry, "balancerFor" | "retireAndReportUsage" | "wake"> & {
    aliases: Pick<AliasTable, "get" | "named">;
  };
  tenantLimiter: TenantLimiter;
  requestMetrics: Pick<FunctionMetrics, "begin">;
  tracer?: Tracer;
  /** Takes the requests that are async calls or ask for their state, and returns whether it has. */
  asyncCalls?: { handle(context: RequestContext, deps: PipelineDeps, destination: Destination): boolean };
  /** The connections of the listener that received the request. */
  connections: ConnectionLimiter;
}

export interface ErrorOptions extends Pick<RequestContext, "warn"> {
  structuredErrors: boolean;
  accessLog?: Logger;
}

export interface Destination extends Pick<ProxyOptions, "prefix" | "params" | "isWithheld" | "body"> {
  /** The qualified name of a function, a version or an alias. */
  fn: Ref | undefined;
  path: string;
  query: string;
  /** The path of the matched route, as its trigger states it. */
  route?: string;
  /** The name of the matched route's HTTPTrigger, and its `invocationMode`. */
  trigger?: string;
  invocationMode?: string;
  /** Called when the request has been rejected or has ended. */
  onEnd?: () => void;
}

export function createRequestContext(
  response: ServerResponse,
  maySeeCauses: boolean,
  { structuredErrors, accessLog, warn }: ErrorOptions,
): RequestContext {
  const { headers } = response.req;
  const { requestId = randomUUID(), traceparent } = traceContextFrom(
    headers[REQUEST_ID_HEADER],
    headers.traceparent,
  );
  const context = {
    response,
    requestId,
    traceparent,
    warn,
    maySeeCauses,
    structuredErrors,
    cors: undefined,
    call: undefined,
    fn: undefined,
    version: undefined,
    onStatus: undefined,
  };
  if (accessLog) logAccess(context, accessLog);
  return context;
}

/** Queues the request if it is an async call, and otherwise proxies it. */
export function dispatch(context: RequestContext, deps: PipelineDeps, destination: Destination): void {
  if (!deps.asyncCalls?.handle(context, deps, destination)) invoke(context, deps, destination);
}

export function sendNoFunction(
  context: RequestContext,
  { fn, route }: Pick<Destination, "fn" | "route">,
): undefined {
  context.fn = fn && functionRefOf(fn);
  if (!route) context.response.setHeader(ROUTE_MISS_HEADER, "1");
  sendFailure(context, { reason: "no_function" });
}

export function invoke(
  context: RequestContext,
  { registry, tenantLimiter, requestMetrics, tracer, connections }: PipelineDeps,
  { fn, prefix, path, query, params, isWithheld, body, route = "", onEnd }: Destination,
): void {
  const reject = (failure: RouterFailure) => {
    onEnd?.();
    sendFailure(context, failure);
  };
  const balancer = fn && registry.balancerFor(fn);
  if (!balancer) {
    onEnd?.();
    return sendNoFunction(context, { fn, route });
  }
  context.fn = balancer.fn;
  context.version = balancer.version;
  context.onStatus = requestMetrics.begin(balancer.fn, route, context);
  if (tracer) traceRequest(tracer, context, balancer.fn, route || INTERNAL_ROUTE);
  const followAlias = balancer.version ? trackAlias(context, registry, fn, path) : undefined;
  if (isReserved(balancer, path)) return reject({ reason: "reserved_path" });
  const refusal = context.call?.refusalByPods(balancer);
  if (refusal) return reject(refusal);
  const admission = tenantLimiter.admit(fn.namespace);
  if (typeof admission !== "function") return reject(admission);
  connections.markActive(context.response);
  const end = () => {
    admission();
    onEnd?.();
  };
  const target = path + query;
  new ProxyRequest({
    context,
    balancer,
    followAlias,
    prefix,
    target,
    params,
    isWithheld,
    body,
    onEnd: end,
  }).start();
}

/** Only a runtime can be told to load code. A container function is the tenant's own server, and has no runtime. */
export function isReserved({ limits }: LoadBalancer, path: string): boolean {
  return limits.hasRuntime && isSpecializePath(path);
}

/** If `target` is an alias, counts the request for its canary, and returns the request's `followAlias`. */
function trackAlias(
  context: RequestContext,
  registry: PipelineDeps["registry"],
  target: Ref,
  path: string,
): ProxyOptions["followAlias"] {
  const alias = registry.aliases.get(target);
  if (!alias) return undefined;
  const counts = alias.canaryStats?.counts[context.version ?? ""];
  if (counts) countOnClose(context, counts, context.version);
  return () => {
    const targets = registry.aliases.get(target)?.targets;
    const next = targets && !sharesOf(targets)[context.version ?? ""] && registry.balancerFor(target);
    if (!next || isReserved(next, path)) return undefined;
    context.version = next.version;
    return next;
  };
}
