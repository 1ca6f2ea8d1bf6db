/** HTTP servers and clients. Bodies are buffered, and every request opens a new connection. */

/** @import { HandlerResponse, HttpRequest, Handler, HttpResponse, SendOptions } from "./types.js" */
import { Buffer } from "node:buffer";
import { createServer, request as httpRequest } from "node:http";
import { buffer } from "node:stream/consumers";
import { clearTimeout, setTimeout } from "node:timers";
import { URL } from "node:url";
import { isSignedBy, sign } from "./auth.mjs";
import { shutdown, log, sleep } from "./process.mjs";

export const OK = { status: 200 };
export const NOT_FOUND = { status: 404, body: "not found" };

export class StatusError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The connection failed before anything was sent, so the request is safe to retry. */
export class ConnectError extends Error {}

/** @param {HandlerResponse["body"]} body */
const bytesOf = (body = "") =>
  Buffer.isBuffer(body) ? body : Buffer.from(typeof body === "string" ? body : JSON.stringify(body));

/** @param {{ body: Buffer }} message */
export const jsonOf = ({ body }) => JSON.parse(body.toString());

/** @param {number} port @param {Handler} handle @param {import("node:http").Server} server */
export function serve(port, handle, server = createServer()) {
  server.keepAliveTimeout = 0;
  server.on("request", async (incoming, response) => {
    const { method = "", url: uri = "", headers } = incoming;
    /** @type {HandlerResponse} */
    const result = await buffer(incoming)
      .then((body) => handle({ method, uri, headers, body }, new URL(`http://server${uri}`)))
      .catch((error) => {
        log(`${method} ${uri} failed: ${error}`);
        return { status: error instanceof StatusError ? error.status : 500, body: String(error) };
      });
    response.shouldKeepAlive &&= !shutdown.hasStarted;
    response.writeHead(result.status, result.headers).end(bytesOf(result.body));
  });
  // Close immediately on SIGTERM, although kube-proxy still sends new connections here.
  shutdown.drains.push(() => new Promise((resolve) => server.close(resolve)));
  server.listen(port);
}

/** Wraps a handler with a signature check. With no key, every request is accepted.
 * @param {(request: HttpRequest) => Buffer[]} keysFor @param {string[]} exempt @param {Handler} handle @returns {Handler} */
export const verified = (keysFor, exempt, handle) => (request, url) => {
  const keys = keysFor(request);
  const passes = keys.length === 0 || exempt.includes(url.pathname) || isSignedBy(keys, request);
  if (passes) return handle(request, url);
  log(`HMAC verification failed: answered 401 to ${request.method} ${request.uri}`);
  return { status: 401 };
};

/** @param {string} url @param {SendOptions} options @returns {Promise<HttpResponse>} */
export function send(url, { method = "POST", key, connectMs = 30_000, timeoutMs = 600_000, ...rest } = {}) {
  const { pathname, search } = new URL(url);
  const body = bytesOf(rest.body);
  const signature = key && sign(key, { method, uri: pathname + search, body });
  const headers = { ...rest.headers, ...signature, "content-length": body.length };
  return new Promise((resolve, reject) => {
    let isConnected = false;
    const outgoing = httpRequest(url, { method, headers, agent: false });
    let timer = setTimeout(() => outgoing.destroy(new Error("connect timeout")), connectMs);
    outgoing.on("socket", (socket) =>
      socket.once("connect", () => {
        isConnected = true;
        clearTimeout(timer);
        timer = setTimeout(() => outgoing.destroy(new StatusError(504, `${url} timed out`)), timeoutMs);
      }),
    );
    outgoing.on("close", () => clearTimeout(timer));
    outgoing.on("error", (error) =>
      reject(isConnected ? error : new ConnectError(`${url}: ${error.message}`)),
    );
    outgoing.on("response", (response) => {
      const { statusCode: status = 0, headers } = response;
      if (status === 401) log(`Received 401 for ${method} ${url}`);
      buffer(response).then((body) => resolve({ status, headers, body }), reject);
    });
    outgoing.end(body);
  });
}

/** @param {number} status */
const isTransient = (status) => status === 429 || (status >= 500 && status !== 501);

/** The retry policies of Fission's clients, by the kind of server that they call. */
export const RETRY_POLICIES = {
  service: { attempts: 5, initialDelayMs: 1000, maxDelayMs: 30_000, isRetryable: isTransient },
  fetcher: { attempts: 20, initialDelayMs: 50, maxDelayMs: 2000, isRetryable: isTransient },
  event: {
    attempts: 10,
    initialDelayMs: 1000,
    maxDelayMs: Infinity,
    isRetryable: (status = 0) => status === 404,
  },
};

/** @param {typeof RETRY_POLICIES.service} policy @param {string} url @param {SendOptions} options */
export async function sendWithRetry({ attempts, initialDelayMs, maxDelayMs, isRetryable }, url, options) {
  for (let attempt = 1; attempt < attempts; attempt++) {
    const result = await send(url, options).catch((error) => log(`Attempt ${attempt} failed: ${error}`));
    if (result && !isRetryable(result.status)) return result;
    await sleep(Math.min(initialDelayMs * 2 ** (attempt - 1), maxDelayMs));
  }
  return send(url, options);
}

/** @param {HttpResponse} result */
export function succeeded(result) {
  if (result.status >= 300) throw new StatusError(result.status, `status ${result.status}: ${result.body}`);
  return result;
}
