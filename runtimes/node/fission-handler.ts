/** Serves a Fission-style function, which receives the Express request and response, as in Fission's node-env. */

import type { RequestListener } from "node:http";
import express, { type ErrorRequestHandler, type Request, type Response } from "express";
import { isRecord } from "../../src/base/data.ts";
import { IS_BUILT_IN, waitUntil } from "../invocation.ts";
import { InvalidResponseError, sendError, sendInstead } from "./failure.ts";
import { tagOf } from "./kinds.ts";
import { BODY_LIMIT, RawBody } from "./raw-body.ts";
import { isResponseObject, send, sendResult } from "./response.ts";

type Callback = (status?: unknown, body?: unknown, headers?: unknown) => void;

export type FissionFunction = (
  context: { request: Request; response: Response },
  callback?: Callback,
) => unknown;

/** The key of a request's function. All functions share one Express app, so that it can be warmed up. */
const FUNCTION = Symbol("function");
const RAW_BODY = Symbol("raw body");

type FunctionRequest = Request & { [FUNCTION]: FissionFunction; [RAW_BODY]?: RawBody };

/** The prototype of a callback. It explains the mistake to a function that is written as `(req, res)`. */
const NOT_A_RESPONSE = Object.create(Function.prototype) as Record<string, () => never>;
for (const method of ["status", "json", "send", "end", "setHeader", "writeHead", "redirect"])
  NOT_A_RESPONSE[method] = () => {
    throw new InvalidResponseError(
      "The function's second argument is a callback, and not the response. Write ({ request, response }) in place of (req, res).",
    );
  };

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
  .use((request, response) => {
    const start = () =>
      waitUntil(
        invoke(request as FunctionRequest, response).catch((error: unknown) =>
          sendExpressError(response, error),
        ),
      );
    const rawBody = (request as FunctionRequest)[RAW_BODY];
    if (rawBody) rawBody.whenSettled(start);
    else start();
  })
  .use(onError);

Object.defineProperty(app.request, "rawBody", {
  get(this: FunctionRequest) {
    return this[RAW_BODY]?.bytes();
  },
  // A function may have middleware that sets this property itself.
  set(this: FunctionRequest, value: unknown) {
    Object.defineProperty(this, "rawBody", { value, writable: true, enumerable: true, configurable: true });
  },
});

export function fissionListener(call: FissionFunction): RequestListener {
  return (request, response) => {
    const rawBody = IS_BUILT_IN ? new RawBody(request) : undefined;
    app(Object.assign(request, { [FUNCTION]: call, [RAW_BODY]: rawBody }), response);
  };
}

async function invoke(request: FunctionRequest, response: Response): Promise<void> {
  const { [FUNCTION]: call } = request;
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
  if (IS_BUILT_IN) Object.setPrototypeOf(callback, NOT_A_RESPONSE);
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
