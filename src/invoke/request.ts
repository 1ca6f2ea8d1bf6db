/** The request to invoke a function, and the outcome of one attempt. Both are plain data. */

import type { IncomingHttpHeaders } from "node:http";
import type { FunctionTarget } from "../api/function-target.ts";

export interface InvokeRequest {
  target: FunctionTarget;
  /** Default: POST. */
  method?: string;
  /** The path and query, as the function should see them. */
  subpath?: string;
  headers: Record<string, string>;
  body?: string | Buffer;
  /** How many bytes of the response body to return. Default: none. */
  maxResponseBytes?: number;
}

export type InvokeOutcome =
  /** A whole response has arrived, with any status. `isTruncated` means that the body was over `maxResponseBytes`. */
  | { result: "completed"; status: number; headers: IncomingHttpHeaders; body: Buffer; isTruncated?: boolean }
  /** The request has not reached the function, so it is safe to send it again. */
  | { result: "notDelivered"; cause: string }
  /** The function may have run, but no whole response has arrived. */
  | { result: "unknown"; cause: string };
