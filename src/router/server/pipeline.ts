/** What the two listeners share. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { REQUEST_ID_HEADER } from "../../api/protocol.ts";
import type { Logger } from "../../base/log.ts";
import { traceContextFrom, type Tracer } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import { logAccess } from "../telemetry/access-log.ts";
import type { CallMetrics } from "../telemetry/metrics.ts";
import type { Connections } from "../limits/connection-limiter.ts";
import { Exchange, type Invocation } from "../proxy/proxy-request.ts";
import { sendFailure, type Caller, type Failure } from "./errors.ts";
import type { Fleet } from "../balancer/backend-registry.ts";
import type { Gate } from "../limits/tenant-limiter.ts";
import { BY_NAME, isSpecializePath } from "./paths.ts";
import { traceCall } from "../telemetry/tracing.ts";

export interface Functions {
  fleet: Pick<Fleet, "dispatcherFor" | "usage">;
  gate: Gate;
  calls: Pick<CallMetrics, "begin">;
  tracer?: Tracer;
  /** Those of the listener. */
  connections: Connections;
}

export interface Reporting extends Pick<Caller, "warn"> {
  structuredErrors: boolean;
  accessLog?: Logger;
}

interface Destination extends Pick<Invocation, "params" | "isWithheld" | "body"> {
  fn: Ref | undefined;
  path: string;
  query: string;
  /** The path of the route that led here, as its trigger gives it. */
  route?: string;
  /** Called when the request has been refused, or its exchange has ended. */
  onEnd?: () => void;
}

export function receive(
  response: ServerResponse,
  maySeeCauses: boolean,
  { structuredErrors, accessLog, warn }: Reporting,
): Caller {
  const { headers } = response.req;
  const { requestId = randomUUID(), traceparent } = traceContextFrom(
    headers[REQUEST_ID_HEADER],
    headers.traceparent,
  );
  const caller = {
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
  if (accessLog) logAccess(caller, accessLog);
  return caller;
}

export function invoke(
  caller: Caller,
  { fleet, gate, calls, tracer, connections }: Functions,
  { fn, path, query, params, isWithheld, body, route = "", onEnd }: Destination,
): void {
  const refuse = (failure: Failure) => {
    onEnd?.();
    sendFailure(caller, failure);
  };
  caller.fn = fn;
  const dispatcher = fn && fleet.dispatcherFor(fn);
  if (!dispatcher) return refuse({ reason: "no_function" });
  caller.onStatus = calls.begin(fn, route, caller.response);
  if (tracer) traceCall(tracer, caller, fn, route || BY_NAME);
  // A container is the tenant's own server, with no runtime in it that could be told to load code.
  if (dispatcher.limits.executor !== "container" && isSpecializePath(path))
    return refuse({ reason: "reserved_path" });
  const admission = gate.admit(dispatcher.tenant);
  if (typeof admission !== "function") return refuse(admission);
  connections.keep(caller.response);
  const end = () => {
    admission();
    onEnd?.();
  };
  new Exchange({ caller, dispatcher, target: path + query, params, isWithheld, body, onEnd: end }).start();
}
