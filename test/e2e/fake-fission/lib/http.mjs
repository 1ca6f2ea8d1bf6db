// Servers and clients. Bodies are held whole, and every call has a connection of its own.
/** @import { Answer, Call, Handler, Received, Sending } from "./types.js" */
import { Buffer } from "node:buffer";
import { createServer, request } from "node:http";
import { buffer } from "node:stream/consumers";
import { clearTimeout, setTimeout } from "node:timers";
import { URL } from "node:url";
import { isSignedBy, sign } from "./auth.mjs";
import { life, log, sleep } from "./process.mjs";

export const OK = { status: 200 };
export const NOT_FOUND = { status: 404, body: "not found" };

export class StatusError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Nothing was sent, so the call is safe to repeat. */
export class ConnectError extends Error {}

/** @param {Answer["body"]} body */
const bytesOf = (body = "") =>
  Buffer.isBuffer(body) ? body : Buffer.from(typeof body === "string" ? body : JSON.stringify(body));

/** @param {{ body: Buffer }} message */
export const jsonOf = ({ body }) => JSON.parse(body.toString());

/** @param {number} port @param {Handler} handle @param {import("node:http").Server} server */
export function serve(port, handle, server = createServer()) {
  server.keepAliveTimeout = 0;
  server.on("request", async (incoming, response) => {
    const { method = "", url: uri = "", headers } = incoming;
    /** @type {Answer} */
    const answer = await buffer(incoming)
      .then((body) => handle({ method, uri, headers, body }, new URL(`http://server${uri}`)))
      .catch((error) => {
        log(`${method} ${uri} failed: ${error}`);
        return { status: error instanceof StatusError ? error.status : 500, body: String(error) };
      });
    response.shouldKeepAlive &&= !life.isEnding;
    response.writeHead(answer.status, answer.headers).end(bytesOf(answer.body));
  });
  // At once, although kube-proxy still sends new connections here.
  life.drains.push(() => new Promise((resolve) => server.close(resolve)));
  server.listen(port);
}

/** With no key, everything passes.
 * @param {(call: Call) => Buffer[]} keysFor @param {string[]} exempt @param {Handler} handle @returns {Handler} */
export const verified = (keysFor, exempt, handle) => (call, url) => {
  const keys = keysFor(call);
  const passes = keys.length === 0 || exempt.includes(url.pathname) || isSignedBy(keys, call);
  if (passes) return handle(call, url);
  log(`HMAC verification failed: answered 401 to ${call.method} ${call.uri}`);
  return { status: 401 };
};

/** @param {string} url @param {Sending} options @returns {Promise<Received>} */
export function send(url, { method = "POST", key, connectMs = 30_000, timeoutMs = 600_000, ...rest } = {}) {
  const { pathname, search } = new URL(url);
  const body = bytesOf(rest.body);
  const signature = key && sign(key, { method, uri: pathname + search, body });
  const headers = { ...rest.headers, ...signature, "content-length": body.length };
  return new Promise((resolve, reject) => {
    let isConnected = false;
    const outgoing = request(url, { method, headers, agent: false });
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

/** Whom Fission's clients try again: how often, after what first and longest pause, and on which statuses. */
export const PATIENCE = {
  service: { attempts: 5, firstMs: 1000, longestMs: 30_000, repeats: isTransient },
  fetcher: { attempts: 20, firstMs: 50, longestMs: 2000, repeats: isTransient },
  event: { attempts: 10, firstMs: 1000, longestMs: Infinity, repeats: (status = 0) => status === 404 },
};

/** @param {typeof PATIENCE.service} patience @param {string} url @param {Sending} options */
export async function insist({ attempts, firstMs, longestMs, repeats }, url, options) {
  for (let attempt = 1; attempt < attempts; attempt++) {
    const answer = await send(url, options).catch((error) => log(`Attempt ${attempt} failed: ${error}`));
    if (answer && !repeats(answer.status)) return answer;
    await sleep(Math.min(firstMs * 2 ** (attempt - 1), longestMs));
  }
  return send(url, options);
}

/** @param {Received} answer */
export function succeeded(answer) {
  if (answer.status >= 300) throw new StatusError(answer.status, `status ${answer.status}: ${answer.body}`);
  return answer;
}
