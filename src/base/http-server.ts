import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { errorCodeOf, UserError } from "./errors.ts";
import { responseToUpgrade, UpgradableRequest } from "./http-upgrade.ts";
import type { Logger } from "./log.ts";
import { TooLargeError } from "./streams.ts";
import { linkedAbortController, MINUTE, SECOND } from "./time.ts";

export interface Address {
  /** Absent means every interface. */
  host?: string;
  port: number;
}

/** Thrown by a handler to answer with this status and message. */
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
  /** Goes on serving, but ends each connection after its next answer, so that clients move elsewhere by themselves. */
  shedConnections(): void;
  /** Stops accepting, lets requests in flight finish within `graceMs`, then cuts what is left. */
  close(graceMs?: number): Promise<void>;
}

interface ListenOptions {
  /** The handler may answer 101 to a request that has an `upgradeOf`, and keep its connection. */
  upgrades?: boolean;
  onConnection?: (socket: Socket) => void;
}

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
  // Idle connections outlive those of our clients and of common load balancers, so the client always closes first.
  const timeouts = { keepAliveTimeout: 11 * MINUTE, requestTimeout: 30 * MINUTE };
  const server = createServer(
    { ...timeouts, ...(upgrades && { IncomingMessage: UpgradableRequest }) },
    handle,
  );
  if (onConnection) server.on("connection", onConnection);

  // The server waits for these when it closes, but no longer knows how to cut them.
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
      const cut = setTimeout(() => {
        server.closeAllConnections();
        for (const socket of upgraded) socket.destroy();
      }, graceMs);
      await new Promise((resolve) => server.close(resolve));
      clearInterval(sweep);
      clearTimeout(cut);
    },
  };
}

export function hasBody({ headers }: IncomingMessage): boolean {
  return headers["transfer-encoding"] !== undefined || Number(headers["content-length"]) > 0;
}

/** Node leaves a half-read body in the connection, where it would block the next request for ever. */
function discardRest(request: IncomingMessage): void {
  if (!request.readableEnded) request.removeAllListeners("readable").resume();
}

/** The one place where errors become responses. What we did not expect is logged, and not shown. */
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

/** Splits a request target at its `?`, decoding nothing. The query keeps its `?`. */
export function splitTarget(target = "/"): { path: string; query: string } {
  const mark = target.indexOf("?");
  return mark < 0 ? { path: target, query: "" } : { path: target.slice(0, mark), query: target.slice(mark) };
}

/** Dispatches on keys such as `"POST /specialize"`. */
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

/** Calls `listener` once, when the response has ended or the caller has gone. */
export function onResponseClosed(response: ServerResponse, listener: () => void): void {
  const { socket } = response.req;
  if (response.destroyed || socket.destroyed) return listener();
  if (response.socket) return void response.once("close", listener);

  // A pipelined request waits for its turn at the socket, and is not told if that closes first.
  let called = false;
  const over = () => {
    socket.off("close", over);
    if (!called) listener();
    called = true;
  };
  response.once("close", over);
  socket.setMaxListeners(0).once("close", over);
}

/** Of a response that is over. No caller ever gets 499, which stands for one who left before the answer. */
export function statusOf({ headersSent, statusCode }: ServerResponse): number {
  return headersSent ? statusCode : 499;
}

/** Aborts when the response has ended or the caller has gone. */
export function clientAbortSignal(response: ServerResponse): AbortSignal {
  const controller = linkedAbortController();
  onResponseClosed(response, () => controller.abort());
  return controller.signal;
}

/** The request's body, read so that giving up on it leaves the connection open for our answer. */
export function bodyOf(request: IncomingMessage): AsyncIterable<Buffer> {
  return request.iterator({ destroyOnReturn: false });
}
