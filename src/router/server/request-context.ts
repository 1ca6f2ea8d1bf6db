/** Defines the state that the router keeps for one request, on either listener. */

import type { ServerResponse } from "node:http";
import type { Fields } from "../../base/log.ts";
import type { Span } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import type { FunctionCall } from "../auth/function-call.ts";
import type { Cors } from "./cors.ts";
import type { RouterFailure } from "./failures.ts";

export interface RequestContext {
  response: ServerResponse;
  requestId: string;
  /** The `traceparent` of `span`, or else the one that the client has sent. */
  traceparent?: string;
  span?: Span;
  /** Whether an error response may include the error's cause. */
  maySeeCauses: boolean;
  structuredErrors: boolean;
  /** The CORS policy of the matched route. */
  cors?: Cors;
  /** The headers that tell the function who has called a protected route, as a flat list of names and values. */
  authHeaders?: string[];
  /** Whether the request is an attempt of an async call. */
  isDelivery?: boolean;
  /** For an attempt of an async call: the `X-Forwarded-For` of the request that was accepted. */
  forwardedFor?: string;
  /** Set if a function has sent the request with `invoke`. */
  call?: FunctionCall;
  /** The function that the request was routed to. */
  fn?: Ref;
  /** The FunctionVersion that serves the request. It is absent if the Function's present spec does. */
  version?: string;
  /** The reason of the error that the router has sent, if it has sent one. */
  failedWith?: RouterFailure["reason"];
  /** Called with the status when the response begins. */
  onStatus?: (status: number) => void;
  /** Logs for the operator that a function could not be reached. Warnings are throttled by `subject`. */
  warn?: (subject: string, message: string, fields: Fields) => void;
}
