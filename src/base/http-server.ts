/** The HTTP server that every component uses: listening, graceful shutdown, routing and error responses. */

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { errorCodeOf, UserError } from "./errors.ts";
import { responseToUpgrade, UpgradableRequest } from "./http-upgrade.ts";
import type { Logger } from "./log.ts";
import { TooLargeError } from "./streams.ts";
import { linkedAbortController, MINUTE, SECOND } from "./time.ts";

export interface Address {
  /** The interface to listen on. Default: all of them. */
  host?: string;
  port: number;
}

/** An error that a handler throws in order to respond with this status and message. */
export class HttpError extends Error {
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(
    status: number,
    message: string,
    options?: ErrorOptions & { headers?: Record<string, string> },
  ) {
    super(message, options);
    this.headers = options?.headers ?? {};
    this.status = status;
  }
}

export type Handler = (request: IncomingMessage, response: ServerResponse) => void | Promise<void>;

export interface HttpListener {
  port: number;
  /**
   * Keeps serving, but closes each connection after its next response, so that clients reconnect elsewhere.
   */
  shedConnections(): void;
  /**
   * Stops accepting connections, gives requests in flight `graceMs` to finish, and then closes what is left.
   */
  close(graceMs?: number): Promise<void>;
}

interface ListenOptions {
  /**
   * Allows the handler to respond with 101 to an upgrade request (see `upgradeOf`) and take over its
   * connection.
   */
  upgrades?: boolean;
  onConnection?: (socket: Socket) => void;
}

/** Starts a server. An error that the handler throws becomes a response. */
export async function listen(
  address: Address,
  handler: Handler,
  log: Logger,
  { upgrades, onConnection }: ListenOptions = {},
): Promise<HttpListener> {
  let closing = false;
  const handle = (request: IncomingMessage, response: ServerResponse) => {
    if (closing) response.shouldKeepAlive = false;
    if (hasBody(request)) response.once("finish", () => discardRest(request));
    try {
      handler(request, response)?.catch((error: unknown) => sendError(response, error, log));
    } catch (error) {
      sendError(response, error, log);
    }
  };
  // The keep-alive timeout is longer than that of Cladding's clients and of common load balancers, so that
  // the client always closes first.
  const timeouts = { keepAliveTimeout: 11 * MINUTE, requestTimeout: 30 * MINUTE };
  const server = createServer(
    { ...timeouts, ...(upgrades && { IncomingMessage: UpgradableRequest }) },
    handle,
  );
  if (onConnection) server.on("connection", onConnection);

  // `server.close` waits for upgraded sockets, but `closeAllConnections` does not close them.
  const upgraded = new Set<Socket>();
  if (upgrades)
    server.on("upgrade", (request, _, head) => {
      const { socket } = request;
      upgraded.add(socket.once("close", () => upgraded.delete(socket)));
      const response = responseToUpgrade(request, head);
      if (response) handle(request, response);
    });

  await once(server.listen(address), "listening").catch((error: unknown) => {
    if (errorCodeOf(error) !== "EADDRINUSE") throw error;
    throw new UserError(
      `Port ${address.port} is in use. Stop the program that holds it, or choose another port.`,
    );
  });

  return {
    port: (server.address() as AddressInfo).port,
    shedConnections: () => void (closing = true),
    async close(graceMs = 30 * SECOND) {
      closing = true;
      const sweep = setInterval(() => server.closeIdleConnections(), 100);
      const forceClose = setTimeout(() => {
        server.closeAllConnections();
        for (const socket of upgraded) socket.destroy();
      }, graceMs);
      await new Promise((resolve) => server.close(resolve));
      clearInterval(sweep);
      clearTimeout(forceClose);
    },
  };
}

export function hasBody({ headers }: IncomingMessage): boolean {
  return headers["transfer-encoding"] !== undefined || Number(headers["content-length"]) > 0;
}

/**
 * Discards the unread part of a body. Node would leave it in the connection, where it blocks the next
 * request.
 */
function discardRest(request: IncomingMessage): void {
  if (!request.readableEnded) request.removeAllListeners("readable").resume();
}

/** Turns an error into a response. An unexpected error is logged, and the client sees only a 500. */
function sendError(response: ServerResponse, error: unknown, log: Logger): void {
  if (response.destroyed) return;
  const known = error instanceof TooLargeError ? new HttpError(413, `The body is ${error.message}.`) : error;
  if (!(known instanceof HttpError)) log.error("request failed", { error });
  if (response.headersSent) response.destroy();
  else if (known instanceof HttpError) {
    for (const [name, value] of Object.entries(known.headers)) response.setHeader(name, value);
    sendText(response, known.status, known.message);
  } else sendText(response, 500, "Internal error. The server's log has the cause.");
}

export function sendText(response: ServerResponse, status: number, text: string): void {
  send(response, status, "text/plain; charset=utf-8", text && `${text}\n`);
}

export function sendJson(response: ServerResponse, status: number, value: unknown): void {
  send(response, status, "application/json", `${JSON.stringify(value)}\n`);
}

function send(response: ServerResponse, status: number, type: string, body: string): void {
  response.writeHead(status, {
    "content-type": type,
    "content-length": Buffer.byteLength(body),
    "x-content-type-options": "nosniff",
  });
  response.end(body);
}

/** Splits a request target at its `?`, without decoding it. The query keeps the `?`. */
export function splitTarget(target = "/"): { path: string; query: string } {
  const mark = target.indexOf("?");
  return mark < 0 ? { path: target, query: "" } : { path: target.slice(0, mark), query: target.slice(mark) };
}

/** Returns a handler that dispatches by method and path, with keys such as `"POST /specialize"`. */
export function routes(table: Record<string, Handler>): Handler {
  return (request, response) => {
    const { path } = splitTarget(request.url);
    const handler = table[`${request.method} ${path}`];
    if (handler) return handler(request, response);
    const known = Object.keys(table).some((key) => key.endsWith(` ${path}`));
    throw known ? new HttpError(405, "Method not allowed.") : new HttpError(404, "No such endpoint.");
  };
}

export const sendOk: Handler = (_, response) => sendText(response, 200, "");

/** Calls `listener` once, when the response has ended or the client has disconnected. */
export function onResponseClosed(response: ServerResponse, listener: () => void): void {
  const { socket } = response.req;
  if (response.destroyed || socket.destroyed) return listener();
  // A response closes only once, and `once` would cost a wrapper for each request.
  if (response.socket) return void response.on("close", listener);

  // A pipelined request has no socket yet, so its response gets no close event if the socket closes first.
  let called = false;
  const onClose = () => {
    socket.off("close", onClose);
    if (!called) listener();
    called = true;
  };
  response.once("close", onClose);
  socket.setMaxListeners(0).once("close", onClose);
}

/**
 * Returns the status of a closed response, for logs and metrics. As in nginx, 499 means that the client left
 * first.
 */
export function statusOf({ headersSent, statusCode }: ServerResponse): number {
  return headersSent ? statusCode : 499;
}

/** Returns a signal that aborts when the response has ended or the client has disconnected. */
export function clientAbortSignal(response: ServerResponse): AbortSignal {
  const controller = linkedAbortController();
  onResponseClosed(response, () => controller.abort());
  return controller.signal;
}

/** Returns the request's body. If reading stops early, the connection stays open for the response. */
export function bodyOf(request: IncomingMessage): AsyncIterable<Buffer> {
  return request.iterator({ destroyOnReturn: false });
}
