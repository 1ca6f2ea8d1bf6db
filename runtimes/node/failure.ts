/** Sends the error response for a failed invocation. */

import type { Response } from "express";

/**
 * The function returned something that cannot be sent. The client sees the message, so it must contain no
 * user data.
 */
export class InvalidResponseError extends Error {}

export function sendError(response: Response, error: unknown): void {
  // Express's body parsers set `expose` on errors that the client caused.
  const details = (error ?? {}) as { expose?: boolean; status?: number; message?: string };
  const { expose, status = 400, message = "" } = details;
  if (!expose) console.error(error);
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  // These headers describe the response that the function did not send.
  for (const name of ["content-encoding", "content-disposition", "cache-control"])
    response.removeHeader(name);
  if (expose) sendPlainText(response, status, message);
  else
    sendPlainText(response, 500, error instanceof InvalidResponseError ? message : "Internal server error");
}

export function sendPlainText(response: Response, status: number, text: string): void {
  response.status(status).type("text/plain").send(text);
}
