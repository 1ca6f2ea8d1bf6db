/** A small HTTP client for requests between Cladding's processes, with timeouts and retries. */

import { once } from "node:events";
import { Agent, request, type IncomingHttpHeaders } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { pipeline, type Readable } from "node:stream";
import { urlToHttpOptions } from "node:url";
import { errorCodeOf } from "./errors.ts";
import { MIB, readLimited } from "./streams.ts";
import { backoff, SECOND, sleepOrAbort, withDeadline } from "./time.ts";

export interface HttpRequest {
  method?: string;
  /** The path and query. They are sent exactly as given, because signatures cover them. */
  target: string;
  headers?: Record<string, string>;
  body?: string | Buffer | Readable;
  signal?: AbortSignal;
}

export interface HttpResponse {
  status: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}

/** Sends a request to one server, either directly or through a proxy such as the API server's. */
export type HttpClient = (request: HttpRequest) => Promise<HttpResponse>;

// The idle timeout is below the 5 s after which common servers close a connection.
const agent = new Agent({ keepAlive: true, timeout: 4 * SECOND });

/**
 * Allows for two lost packets to be resent. Without a limit, Linux keeps trying a silent host for two
 * minutes.
 */
const CONNECT_TIMEOUT_MS = 4 * SECOND;

/** Returns a client for the plain HTTP server at `origin`, such as `http://127.0.0.1:8000`. */
export function httpClient(origin: string): HttpClient {
  return ({ method = "GET", target, headers, body, signal }) =>
    new Promise((resolve, reject) => {
      const outgoing = request(origin, { method, path: target, headers, signal, agent }, (incoming) =>
        resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, body: incoming }),
      );
      outgoing.on("error", reject).once("socket", (socket) => limitConnectTime(socket, outgoing.host));
      if (isStream(body)) pipeline(body, outgoing, () => undefined);
      else outgoing.end(body);
    });
}

/**
 * Fails a new connection with EHOSTUNREACH if the host does not accept it in time. The DNS lookup does not
 * count.
 */
function limitConnectTime(socket: Socket, host: string): void {
  if (!socket.connecting) return;
  const fail = () => {
    if (!socket.connecting) return;
    const message = `${host} has not accepted a connection within ${CONNECT_TIMEOUT_MS / SECOND} s`;
    socket.destroy(Object.assign(new Error(message), { code: "EHOSTUNREACH" }));
  };
  const startTimer = () => {
    // A busy process runs its timers before it handles the connect event, so the check waits one more tick.
    const timer = setTimeout(() => setImmediate(fail), CONNECT_TIMEOUT_MS).unref();
    socket.once("connect", () => clearTimeout(timer));
  };
  if (isIP(host)) startTimer();
  else socket.once("lookup", startTimer);
}

export function isStream(body: HttpRequest["body"]): body is Readable {
  return typeof body === "object" && !Buffer.isBuffer(body);
}

export async function textOf(response: HttpResponse, limit = MIB): Promise<string> {
  return (await readLimited(response.body, limit)).toString().trim();
}

/**
 * Sends a request to another Cladding process, and returns its JSON body. It throws if the status is not 2xx, if the
 * body is larger than `maxBytes`, or after `timeoutMs`.
 */
export function requestJson<T>(
  client: HttpClient,
  request: HttpRequest,
  { timeoutMs, maxBytes }: { timeoutMs: number; maxBytes?: number },
): Promise<T> {
  return withDeadline(timeoutMs, request.signal, async (signal) => {
    const response = await client({ ...request, signal });
    const text = await textOf(response, maxBytes);
    if (!isSuccess(response)) throw new Error(`HTTP status ${response.status}: ${text}`);
    return JSON.parse(text) as T;
  });
}

export function isSuccess({ status }: { status: number }): boolean {
  return status >= 200 && status < 300;
}

const UNREACHABLE = new Set([
  "ECONNREFUSED",
  "EHOSTUNREACH",
  "ENETUNREACH",
  "EAI_AGAIN",
  "UND_ERR_CONNECT_TIMEOUT",
]);

/** Returns whether a request failed before anything was sent, which makes it safe to retry. */
export function isUnreachable(error: unknown): boolean {
  return UNREACHABLE.has(errorCodeOf(error) ?? "");
}

/** Retries `attempt` with backoff for up to `retryForMs`, as long as `isRetryable` accepts its error. */
export async function withRetry<T>(
  attempt: () => Promise<T>,
  options: { retryForMs: number; isRetryable: (error: unknown) => boolean; signal?: AbortSignal },
): Promise<T> {
  const end = performance.now() + options.retryForMs;
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (options.signal?.aborted || !options.isRetryable(error) || performance.now() > end) throw error;
      await sleepOrAbort(backoff(failures, 20, SECOND), options.signal);
    }
  }
}

/** Returns whether a TCP connection to `origin` succeeds. */
export async function isListening(origin: string, signal?: AbortSignal): Promise<boolean> {
  // Unlike `URL.hostname`, this host name has no brackets around an IPv6 address. The port is absent if it is
  // 80.
  const { hostname, port } = urlToHttpOptions(new URL(origin));
  const socket = connect({ host: hostname ?? "", port: Number(port ?? 80), signal });
  try {
    await once(socket, "connect");
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
