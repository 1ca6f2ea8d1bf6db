/**
 * Implements the steps that both listeners share: create the request's context, admit the request and proxy
 * it.
 */

import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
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
import { INTERNAL_ROUTE, isSpecializePath } from "./paths.ts";
import { traceRequest } from "../telemetry/tracing.ts";

export interface PipelineDeps {
  registry: Pick<BackendRegistry, "balancerFor" | "retireAndReportUsage">;
  tenantLimiter: TenantLimiter;
  requestMetrics: Pick<FunctionMetrics, "begin">;
  tracer?: Tracer;
  /** The connections of the listener that received the request. */
  connections: ConnectionLimiter;
}

export interface ErrorOptions extends Pick<RequestContext, "warn"> {
  structuredErrors: boolean;
  accessLog?: Logger;
}

interface Destination extends Pick<ProxyOptions, "prefix" | "params" | "isWithheld" | "body"> {
  fn: Ref | undefined;
  path: string;
  query: string;
  /** The path of the matched route, as its trigger states it. */
  route?: string;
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
    fn: undefined,
    onStatus: undefined,
  };
  if (accessLog) logAccess(context, accessLog);
  return context;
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
  context.fn = fn;
  const balancer = fn && registry.balancerFor(fn);
  if (!balancer) return reject({ reason: "no_function" });
  context.onStatus = requestMetrics.begin(fn, route, context.response);
  if (tracer) traceRequest(tracer, context, fn, route || INTERNAL_ROUTE);
  // Only a runtime can be told to load code. A container function is the tenant's own server, and has no
  // runtime.
  if (balancer.limits.hasRuntime && isSpecializePath(path)) return reject({ reason: "reserved_path" });
  const admission = tenantLimiter.admit(fn.namespace);
  if (typeof admission !== "function") return reject(admission);
  connections.markActive(context.response);
  const end = () => {
    admission();
    onEnd?.();
  };
  const target = path + query;
  new ProxyRequest({ context, balancer, prefix, target, params, isWithheld, body, onEnd: end }).start();
}
