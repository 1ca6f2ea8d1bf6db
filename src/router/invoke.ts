/** What the two listeners share. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { REQUEST_ID_HEADER } from "../api/protocol.ts";
import type { Logger } from "../base/log.ts";
import { causeFrom, type Tracer } from "../base/tracing.ts";
import type { Ref } from "../kube/objects.ts";
import { logAccess } from "./access-log.ts";
import type { CallMetrics } from "./call-metrics.ts";
import type { Connections } from "./connections.ts";
import { Exchange, type Invocation } from "./exchange.ts";
import { sendFailure, type Caller } from "./failures.ts";
import type { Fleet } from "./fleet.ts";
import type { Gate } from "./gate.ts";
import { BY_NAME, isSpecializePath } from "./paths.ts";
import { traceCall } from "./spans.ts";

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
}

export function receive(
  response: ServerResponse,
  maySeeCauses: boolean,
  { structuredErrors, accessLog, warn }: Reporting,
): Caller {
  const { headers } = response.req;
  const { requestId = randomUUID(), traceparent } = causeFrom(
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
  { fn, path, query, params, isWithheld, body, route = "" }: Destination,
): void {
  caller.fn = fn;
  const dispatcher = fn && fleet.dispatcherFor(fn);
  if (!dispatcher) return sendFailure(caller, { reason: "no_function" });
  caller.onStatus = calls.begin(fn, route, caller.response);
  if (tracer) traceCall(tracer, caller, fn, route || BY_NAME);
  // A container is the tenant's own server, with no runtime in it that could be told to load code.
  if (dispatcher.limits.executor !== "container" && isSpecializePath(path))
    return sendFailure(caller, { reason: "reserved_path" });
  const refusal = gate.admit(dispatcher.tenant, caller.response);
  if (refusal) return sendFailure(caller, refusal);
  connections.keep(caller.response);
  new Exchange({ caller, dispatcher, target: path + query, params, isWithheld, body }).start();
}
