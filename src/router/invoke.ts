/** What the two listeners share. */
import type { ServerResponse } from "node:http";
import type { Logger } from "../base/log.ts";
import type { Ref } from "../kube/objects.ts";
import { logAccess } from "./access-log.ts";
import type { CallMetrics } from "./call-metrics.ts";
import { Exchange, type Invocation } from "./exchange.ts";
import { sendFailure, type Caller } from "./failures.ts";
import type { Fleet } from "./fleet.ts";
import type { Gate } from "./gate.ts";
import { requestIdOf } from "./headers.ts";
import { isSpecializePath } from "./paths.ts";

export interface Functions {
  fleet: Pick<Fleet, "dispatcherFor" | "usage">;
  gate: Gate;
  calls: Pick<CallMetrics, "begin">;
}

export interface Reporting {
  structuredErrors: boolean;
  accessLog?: Logger;
}

interface Destination extends Pick<Invocation, "params" | "body"> {
  fn: Ref | undefined;
  path: string;
  query: string;
  /** The path of the route that led here, as its trigger gives it. */
  route?: string;
}

export function receive(
  response: ServerResponse,
  maySeeCauses: boolean,
  { structuredErrors, accessLog }: Reporting,
): Caller {
  const caller = {
    response,
    requestId: requestIdOf(response.req),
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
  { fleet, gate, calls }: Functions,
  { fn, path, query, params, body, route = "" }: Destination,
): void {
  caller.fn = fn;
  const dispatcher = fn && fleet.dispatcherFor(fn);
  if (!dispatcher) return sendFailure(caller, { reason: "no_function" });
  caller.onStatus = calls.begin(fn, route, caller.response.req.method ?? "");
  // A container is the tenant's own server, with no runtime in it that could be told to load code.
  if (dispatcher.limits.executor !== "container" && isSpecializePath(path))
    return sendFailure(caller, { reason: "reserved_path" });
  const refusal = gate.admit(dispatcher.tenant, caller.response);
  if (refusal) return sendFailure(caller, refusal);
  new Exchange({ caller, dispatcher, target: path + query, params, body }).start();
}
