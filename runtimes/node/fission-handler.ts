/** Serves a Fission-style function, which receives the Express request and response, as in Fission's node-env. */

import type { IncomingMessage, RequestListener } from "node:http";
import express, { type ErrorRequestHandler, type Request, type Response } from "express";
import { isRecord } from "../../src/base/data.ts";
import { IS_BUILT_IN, waitUntil } from "../invocation.ts";
import { sendError, sendInstead } from "./failure.ts";
import { tagOf } from "./kinds.ts";
import { BODY_LIMIT, recordRawBody } from "./raw-body.ts";
import { isResponseObject, send, sendResult } from "./response.ts";

type Callback = (status?: unknown, body?: unknown, headers?: unknown) => void;

export type FissionFunction = (
  context: { request: Request; response: Response },
  callback?: Callback,
) => unknown;

/** All functions share one Express app, so that it can be warmed up before a function is loaded. */
const calls = new WeakMap<
  IncomingMessage,
  { call: FissionFunction; whenRawBodyRead?: () => Promise<void> }
>();

const onError: ErrorRequestHandler = (error: unknown, _request, response, _next) =>
  sendExpressError(response, error);

const app = express()
  .disable("x-powered-by")
  .use(
    express.urlencoded({ extended: false, limit: BODY_LIMIT }),
    express.json({ limit: BODY_LIMIT }),
    express.raw({ limit: BODY_LIMIT }),
    express.text({ type: "text/*", limit: BODY_LIMIT }),
  )
  .use((request, response) =>
    waitUntil(invoke(request, response).catch((error: unknown) => sendExpressError(response, error))),
  )
  .use(onError);

export function fissionListener(call: FissionFunction): RequestListener {
  return (request, response) => {
    calls.set(request, { call, whenRawBodyRead: IS_BUILT_IN ? recordRawBody(request) : undefined });
    app(request, response);
  };
}

async function invoke(request: Request, response: Response): Promise<void> {
  const { call, whenRawBodyRead } = calls.get(request) ?? {};
  if (!call) return;
  if (whenRawBodyRead) await whenRawBodyRead();
  if (call.length <= 1) return sendResult(response, await call({ request, response }));

  let hasResponded = false;
  const callback: Callback = (status, body, headers) => {
    // A callback without a status or body means that the function writes to `response` itself.
    if (!status && (body === undefined || response.headersSent)) return;
    if (hasResponded || response.headersSent)
      return console.error("The function tried to send a second response.");
    hasResponded = true;
    // The callback may run from a timer, where an exception would be uncaught.
    try {
      send(response, status, body, headers);
    } catch (error) {
      sendError(response, error);
    }
  };
  const result = await call({ request, response }, callback);
  if (isResponseObject(result)) callback(result.status, result.body, result.headers);
  else if (IS_BUILT_IN && !hasResponded && isForAnotherPlatform(result)) sendResult(response, result);
}

/** Returns whether the result is that of `(event, context)` on Lambda or `(request, env)`, which never call back. */
function isForAnotherPlatform(result: unknown): boolean {
  return (
    tagOf(result) === "Response" ||
    (isRecord(result) && result.constructor === Object && typeof result.statusCode === "number")
  );
}

function sendExpressError(response: Response, error: unknown): void {
  // Express's body parsers set `expose` on errors that the client caused.
  const details = (error ?? {}) as { expose?: boolean; status?: number; message?: string };
  const { expose, status = 400, message = "" } = details;
  if (expose) sendInstead(response, status, message);
  else sendError(response, error);
}
