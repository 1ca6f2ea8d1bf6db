/** The Node.js runtime. As in Fission's node-env, a function receives the Express request and response. */

import { request as httpRequest } from "node:http";
import type { AddressInfo } from "node:net";
import { join, posix } from "node:path";
import express, { type ErrorRequestHandler, type Request, type Response } from "express";
import { messageOf } from "../../src/base/errors.ts";
import { LoadedFunctions } from "../loaded-functions.ts";
import { isResponseObject, send, sendResult } from "./response.ts";
import { sendError, sendPlainText } from "./failure.ts";
import { loadFunction, type Callback, type UserFunction } from "./load.ts";
import { serveWebSockets } from "./websockets.ts";

const {
  RUNTIME_HOST,
  RUNTIME_PORT = "8888",
  USERFUNC_DIR = "/userfunc",
  BODY_PARSER_LIMIT: limit = "1mb",
} = process.env;

const functions = new LoadedFunctions<UserFunction>();

async function specialize(response: Response, loadRequest: Record<string, unknown>): Promise<void> {
  if (functions.isRepeat(loadRequest)) return void response.status(202).end();
  const { filepath, functionName: entryPoint } = loadRequest;
  const inside = posix.relative("/userfunc", String(filepath));
  const register = functions.registrarFor(inside, loadRequest);
  if (!register) return sendPlainText(response, 400, "This pod already holds a function.");
  // This request is not signed, so it may load code only from the folder that the fetcher writes.
  if (inside.startsWith("..")) return sendPlainText(response, 400, "filepath must lie in /userfunc.");
  try {
    register(
      await loadFunction(join(USERFUNC_DIR, inside), typeof entryPoint === "string" ? entryPoint.trim() : ""),
    );
    response.status(202).end();
  } catch (error) {
    console.error(error);
    sendPlainText(response, 500, messageOf(error));
  }
}

async function invoke(request: Request, response: Response): Promise<void> {
  const userFunction = functions.forRequest(request);
  if (!userFunction) return sendPlainText(response, 500, "This pod does not hold the function.");
  if (userFunction.length <= 1) return sendResult(response, await userFunction({ request, response }));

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
  const result = await userFunction({ request, response }, callback);
  if (isResponseObject(result)) callback(result.status, result.body, result.headers);
}

const onError: ErrorRequestHandler = (error: unknown, _request, response, _next) =>
  sendError(response, error);

const server = express()
  .disable("x-powered-by")
  .use(
    express.urlencoded({ extended: false, limit }),
    express.json({ limit }),
    express.raw({ limit }),
    express.text({ type: "text/*", limit }),
  )
  .post("/specialize", (_, response) => specialize(response, { filepath: "/userfunc/user" }))
  .post("/v2/specialize", (request, response) =>
    specialize(response, (request.body ?? {}) as Record<string, unknown>),
  )
  .use(invoke)
  .use(onError)
  .listen({ host: RUNTIME_HOST, port: Number(RUNTIME_PORT) });

// Let the router close idle connections. Otherwise it could send a request on a connection that is closing.
server.keepAliveTimeout = 0;

const closeWebSockets = serveWebSockets(server, (request) => functions.forRequest(request));

// Send a warm-up request, because Express loads and compiles its modules on the first request. The path is
// rejected, so the request never loads a function.
server.once("listening", () => {
  const { port } = server.address() as AddressInfo;
  const headers = { "content-type": "application/json" };
  httpRequest(
    { host: RUNTIME_HOST, port, method: "POST", path: "/v2/specialize", headers, agent: false },
    (response) => response.resume(),
  )
    .on("error", () => undefined)
    .end(JSON.stringify({ filepath: "/outside" }));
});

// An uncaught error in one request must not end the process and fail the other requests.
server.once("listening", () => process.on("uncaughtException", (error) => console.error(error)));

process.on("SIGTERM", () => {
  closeWebSockets();
  server.close(() => process.exit(0));
  setInterval(() => server.closeIdleConnections(), 50);
});
