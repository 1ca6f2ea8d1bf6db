/** Defines the error that the fetcher reports to the executor. */

import { FAILURE_REASON_HEADER } from "../api/protocol.ts";
import { HttpError } from "../base/http-server.ts";

/** A failed step of a specialization. Its reason and message appear in the Function's `Ready` condition. */
export class FetcherError extends HttpError {
  readonly reason: string;

  constructor(status: number, reason: string, message: string, options?: ErrorOptions) {
    super(status, message, { ...options, headers: { [FAILURE_REASON_HEADER]: reason } });
    this.reason = reason;
  }
}
