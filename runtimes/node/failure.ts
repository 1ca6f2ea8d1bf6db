/** Answers a call that has failed. */
import type { Response } from "express";

/** The function has answered with something that cannot be sent. The caller sees the message, so it holds no data. */
export class AnswerError extends Error {}

export function fail(response: Response, error: unknown): void {
  // A body parser marks the errors that are the caller's own.
  const {
    expose,
    status = 400,
    message = "",
  } = (error ?? {}) as { expose?: boolean; status?: number; message?: string };
  if (!expose) console.error(error);
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  // They describe the answer that was not sent.
  for (const name of ["content-encoding", "content-disposition", "cache-control"])
    response.removeHeader(name);
  if (expose) plain(response, status, message);
  else plain(response, 500, error instanceof AnswerError ? message : "Internal server error");
}

export function plain(response: Response, status: number, text: string): void {
  response.status(status).type("text/plain").send(text);
}
