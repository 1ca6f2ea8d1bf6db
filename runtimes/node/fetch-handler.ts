/** Serves a Fetch handler, which takes a web-standard `Request` and returns a `Response`. */

import type { IncomingMessage, RequestListener } from "node:http";
import { getRequestListener, RequestError } from "@hono/node-server";
import { currentInvocation, waitUntil } from "../invocation.ts";
import { InvalidResponseError } from "./failure.ts";
import { kindOf, tagOf } from "./kinds.ts";

export interface FetchApp {
  fetch(request: Request, env: NodeJS.ProcessEnv, context: typeof CONTEXT): unknown;
}

/** The third argument of a handler, as on Cloudflare Workers. */
const CONTEXT = Object.freeze({ waitUntil, passThroughOnException: () => undefined });

export function fetchListener(app: FetchApp): RequestListener {
  const listener = getRequestListener(
    async (request) => sendable(await app.fetch(standardRequest(request), process.env, CONTEXT), request),
    { overrideGlobalObjects: false, errorHandler: errorResponse },
  );
  return (request, response) => {
    const invocation = currentInvocation();
    if (invocation) invocation.isFetchHandler = true;
    // The adapter takes the URL's scheme from this property.
    Object.assign(request.socket, { encrypted: isHttps(request) });
    waitUntil(listener(request, response));
  };
}

function isHttps({ headers }: IncomingMessage): boolean {
  return /^https\b/i.test(String(headers["x-forwarded-proto"]));
}

function standardRequest(request: Request): Request {
  const { url, method, headers, body, signal } = request;
  return new Request(url, { method, headers, body, signal, duplex: "half" });
}

function sendable(result: unknown, _request: Request): Response {
  if (tagOf(result) !== "Response")
    throw new InvalidResponseError(
      `The fetch handler returned ${kindOf(result)}. Return a Response, as in Response.json({ hello: "world" }).`,
    );
  return result as Response;
}

function errorResponse(error: unknown): Response {
  if (error instanceof RequestError) return new Response(`${error.message}.`, { status: 400 });
  console.error(error);
  const text = error instanceof InvalidResponseError ? error.message : "Internal server error";
  return new Response(text, { status: 500 });
}
