/** Serves a Fetch handler, which takes a web-standard `Request` and returns a `Response`. */

import type { IncomingMessage, RequestListener } from "node:http";
import { getRequestListener, RequestError } from "@hono/node-server";
import { bindToInvocation, currentInvocation, waitUntil } from "../invocation.ts";
import { withCheckedLength } from "./content-length.ts";
import { InvalidResponseError, publicMessageOf } from "./failure.ts";
import { kindOf, tagOf } from "./kinds.ts";
import { withoutStaleEncoding } from "./web-globals.ts";

export interface FetchApp {
  fetch(request: Request, env: NodeJS.ProcessEnv, context: ReturnType<typeof newContext>): unknown;
}

/** These say where the body ends, so the runtime never sends a handler's values unchecked. */
const FRAMING_HEADERS = ["content-length", "transfer-encoding"];

export function fetchListener(app: FetchApp): RequestListener {
  const listener = getRequestListener(
    async (request) => sendable(await app.fetch(request, process.env, newContext()), request),
    { overrideGlobalObjects: false, errorHandler: errorResponse },
  );
  return (request, response) => {
    const invocation = currentInvocation();
    if (invocation) invocation.isFetchHandler = true;
    // The adapter aborts the signal, and reads the response's stream, in listeners of these two.
    bindToInvocation(request);
    bindToInvocation(response);
    // The adapter takes the URL's scheme from this property.
    Object.assign(request.socket, { encrypted: isHttps(request) });
    // The adapter cuts the response off without a log line if a stream gives something other than bytes.
    response.once("close", () => isInvalidChunk(response.errored) && console.error(response.errored));
    waitUntil(listener(request, response));
  };
}

/** Returns the third argument of a handler, as on Cloudflare Workers. Some libraries change this object. */
function newContext() {
  return { waitUntil, passThroughOnException: () => undefined };
}

function isHttps({ headers }: IncomingMessage): boolean {
  return /^https\b/i.test(String(headers["x-forwarded-proto"]));
}

function isInvalidChunk(error: NodeJS.ErrnoException | null): boolean {
  return error?.code === "ERR_INVALID_ARG_TYPE";
}

/** Checks a handler's result, and returns the response to send for it. */
function sendable(result: unknown, request: Request): Response | Promise<Response> {
  if (tagOf(result) !== "Response")
    throw new InvalidResponseError(
      `The fetch handler returned ${kindOf(result)}. Return a Response, as in Response.json({ hello: "world" }).`,
    );
  const response = result as Response;
  const { status } = response;
  if (!(status >= 200 && status <= 599))
    throw new InvalidResponseError(
      "The fetch handler returned a Response whose status is not from 200 to 599.",
    );
  // This is the result of another `fetch` than the global one, such as that of the package undici.
  if (response.headers.has("content-encoding") && response.url) withoutStaleEncoding(response);

  if (request.method === "HEAD") {
    // Node.js discards this body without backpressure, so an endless stream would block the process.
    response.body?.cancel().catch(() => undefined);
    return new Response(null, { status, headers: response.headers });
  }
  if (!FRAMING_HEADERS.some((name) => response.headers.has(name))) return response;
  const headers = new Headers(response.headers);
  for (const name of FRAMING_HEADERS) headers.delete(name);
  const { body } = response;
  const length = response.headers.get("content-length");
  return body && length
    ? withCheckedLength(body, { status, headers, length: Number(length) }, request.signal)
    : new Response(body, { status, headers });
}

function errorResponse(error: unknown): Response {
  if (error instanceof RequestError) return new Response(`${error.message}.`, { status: 400 });
  console.error(error);
  return new Response(publicMessageOf(error), { status: 500 });
}
