/** Sends the error response for a failed invocation. */

import type { ServerResponse } from "node:http";

/**
 * The function returned something that cannot be sent. The client sees the message, so it must contain no
 * user data.
 */
export class InvalidResponseError extends Error {}

/** The advice for code that Fission's image cannot run. */
export const USE_BUILT_IN = "Use the built-in runtime: clad env update --name ENV --runtime node";

/** Logs the error and sends a 500. */
export function sendError(response: ServerResponse, error: unknown): void {
  console.error(error);
  sendInstead(response, 500, publicMessageOf(error));
}

/** Returns the text of a 500. The message of any other error may contain user data. */
export function publicMessageOf(error: unknown): string {
  return error instanceof InvalidResponseError ? error.message : "Internal server error";
}

/** Sends text in place of the function's response, or cuts that response off if it has begun. */
export function sendInstead(response: ServerResponse, status: number, text: string): void {
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  // These headers describe the response that the function did not send.
  for (const name of ["content-encoding", "content-disposition", "cache-control"])
    response.removeHeader(name);
  response.statusCode = status;
  response.setHeader("content-type", "text/plain; charset=utf-8");
  response.setHeader("content-length", Buffer.byteLength(text)).end(text);
}
