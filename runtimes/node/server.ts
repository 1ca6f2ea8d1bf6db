/** The Node.js runtime. As in Fission's node-env, a function receives the Express request and response. */

import { request as httpRequest } from "node:http";
import type { AddressInfo } from "node:net";
import { join, posix } from "node:path";
import express, { type ErrorRequestHandler, type Request, type Response } from "express";
import { messageOf } from "../../src/base/errors.ts";
import { Held } from "../loaded-functions.ts";
import { isAnswer, send, sendResult } from "./response.ts";
import { fail, plain } from "./failure.ts";
import { loadFunction, type Callback, type UserFunction } from "./load.ts";
import { serveWebSockets } from "./websockets.ts";

const {
  RUNTIME_HOST,
  RUNTIME_PORT = "8888",
  USERFUNC_DIR = "/userfunc",
  BODY_PARSER_LIMIT: limit = "1mb",
} = process.env;

const held = new Held<UserFunction>();

async function specialize(response: Response, order: Record<string, unknown>): Promise<void> {
  if (held.hasMet(order)) return void response.status(202).end();
  const { filepath, functionName: entryPoint } = order;
  const inside = posix.relative("/userfunc", String(filepath));
  const put = held.placeFor(inside, order);
  if (!put) return plain(response, 400, "This pod already holds a function.");
  // This request is not signed, so it may load code only from the folder that the fetcher writes.
  if (inside.startsWith("..")) return plain(response, 400, "filepath must lie in /userfunc.");
  try {
    put(
      await loadFunction(join(USERFUNC_DIR, inside), typeof entryPoint === "string" ? entryPoint.trim() : ""),
    );
    response.status(202).end();
  } catch (error) {
    console.error(error);
    plain(response, 500, messageOf(error));
  }
}

async function invoke(request: Request, response: Response): Promise<void> {
  const userFunction = held.for(request);
  if (!userFunction) return plain(response, 500, "This pod does not hold the function.");
  if (userFunction.length <= 1) return sendResult(response, await userFunction({ request, response }));

  let isAnswered = false;
  const callback: Callback = (status, body, headers) => {
    // A callback without a status or body means that the function writes to `response` itself.
    if (!status && (body === undefined || response.headersSent)) return;
    if (isAnswered || response.headersSent) return console.error("The function has answered twice.");
    isAnswered = true;
    // The callback may run from a timer, where an exception would be uncaught.
    try {
      send(response, status, body, headers);
    } catch (error) {
      fail(response, error);
    }
  };
  const result = await userFunction({ request, response }, callback);
  if (isAnswer(result)) callback(result.status, result.body, result.headers);
}

const onError: ErrorRequestHandler = (error: unknown, _request, response, _next) => fail(response, error);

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

const closeWebSockets = serveWebSockets(server, (request) => held.for(request));

// Send a warm-up request, because Express loads and compiles its modules on the first request. The path is
// rejected, so the request never loads a function.
server.once("listening", () => {
  const { port } = server.address() as AddressInfo;
  const headers = { "content-type": "application/json" };
  httpRequest(
    { host: RUNTIME_HOST, port, method: "POST", path: "/v2/specialize", headers, agent: false },
    (answer) => answer.resume(),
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
