/** Converts a function's return value, or the arguments of its callback, into the HTTP response. */

import { EventEmitter } from "node:events";
import { pipeline, Readable, Transform } from "node:stream";
import { isUint8Array } from "node:util/types";
import type { Response } from "express";
import { isRecord } from "../../src/base/data.ts";
import { HOP_BY_HOP } from "../../src/base/http-headers.ts";
import { IS_BUILT_IN } from "../invocation.ts";
import { InvalidResponseError, sendError, USE_BUILT_IN } from "./failure.ts";
import { kindOf, tagOf } from "./kinds.ts";

const EXAMPLE = '{ status: 200, body: { hello: "world" } }';

/** Sends the return value of a function that takes no callback. */
export function sendResult(response: Response, result: unknown): void {
  if (response.headersSent) return;
  if (isRecord(result) && result.status && !(result instanceof EventEmitter))
    return send(response, result.status, result.body, result.headers);
  const isPiped = response.listenerCount("unpipe") > 0;
  if (isPiped || respondsLater(result, response)) return;
  const kind =
    isRecord(result) && kindOf(result) === "an object" ? "an object with no status" : kindOf(result);
  throw new InvalidResponseError(
    `The function returned ${kind}. Return { status, body, headers }, as in ${EXAMPLE}, or answer through context.response.`,
  );
}

/**
 * Returns whether the result means that the function will write the response itself. `{}` is the usual
 * signal. An arrow function may also return the result of `setTimeout(…)` or `request.on(…)`.
 */
function respondsLater(result: unknown, response: Response): boolean {
  if (result instanceof Readable && result !== response.req && result.readableFlowing === null) return false;
  if (result instanceof EventEmitter) return true;
  return isRecord(result) && ("hasRef" in result || (isPlain(result) && Object.keys(result).length === 0));
}

/**
 * Returns whether the result is exactly `{ status, body, headers }`. A function with a callback may return
 * anything.
 */
export function isResponseObject(result: unknown): result is Record<string, unknown> {
  return (
    isPlain(result) &&
    Number.isInteger(result.status) &&
    Object.keys(result).every((key) => ["status", "body", "headers"].includes(key))
  );
}

export function send(response: Response, status: unknown, body: unknown, headers: unknown): void {
  if (typeof status !== "number" || !Number.isInteger(status) || status < 200 || status > 999) {
    const given = typeof status === "number" ? status : kindOf(status);
    throw new InvalidResponseError(
      `The function gave ${given} as its status. Return ${EXAMPLE}, or call callback(200, body, headers).`,
    );
  }
  if (isUnsendable(body))
    throw new InvalidResponseError(
      `The function gave ${kindOf(body)} as its body. Give a string, a Buffer, a stream, or data that JSON can hold.`,
    );
  if (!IS_BUILT_IN && /^(ReadableStream|Blob|File|ArrayBuffer|AsyncGenerator)$/.test(tagOf(body)))
    throw new InvalidResponseError(
      `The function gave a Response, or ${kindOf(body)} as its body. Fission's Node.js image sends {} in its place. ${USE_BUILT_IN}`,
    );
  response.status(status);
  setHeaders(response, headers);
  if (isBlob(body) && body.type && !response.hasHeader("content-type")) response.type(body.type);
  const stream = streamOf(isBlob(body) ? body.stream() : body);
  if (stream) sendStream(response, stream);
  else sendBody(response, body instanceof ArrayBuffer ? Buffer.from(body) : body);
}

function isBlob(body: unknown): body is Blob {
  return ["Blob", "File"].includes(tagOf(body));
}

/**
 * Returns the body as a stream, if it is one. Being async iterable is not enough: an API client's result page
 * may be.
 */
function streamOf(body: unknown): Readable | undefined {
  if (body instanceof Readable) return body;
  const tag = tagOf(body);
  if (tag === "ReadableStream")
    return Readable.fromWeb(body as ReadableStream, { objectMode: true, highWaterMark: 1 });
  const isThirdPartyStream =
    isRecord(body) && typeof body.pipe === "function" && Symbol.asyncIterator in body;
  return tag === "AsyncGenerator" || isThirdPartyStream
    ? Readable.from(body as AsyncIterable<unknown>)
    : undefined;
}

/**
 * Streams the body. The response is outside the pipeline, which would destroy it on an error before a 500 is
 * sent.
 */
function sendStream(response: Response, source: Readable): void {
  const checked = new Transform({
    writableObjectMode: true,
    writableHighWaterMark: 1,
    transform(chunk: unknown, _encoding, done) {
      if (typeof chunk === "string" || isUint8Array(chunk)) return done(null, chunk);
      const advice = "Give strings or bytes, or return an array as the body to send JSON.";
      done(new InvalidResponseError(`The function's stream or generator gave ${kindOf(chunk)}. ${advice}`));
    },
  });
  pipeline(source, checked, (error) => error && !response.destroyed && sendError(response, error));
  checked.pipe(response);
  // Stop the source when the client disconnects.
  if (response.destroyed) checked.destroy();
  else response.once("close", () => checked.destroy());
}

function sendBody(response: Response, body: unknown): void {
  try {
    response.send(body);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    const message = "The function gave a body that JSON cannot hold. Take any cycle or BigInt out of it.";
    throw new InvalidResponseError(message, { cause: error });
  }
}

/** Returns whether JSON would silently turn the body into `{}` or nothing. */
function isUnsendable(body: unknown): boolean {
  return (
    ["function", "symbol"].includes(typeof body) ||
    /^(Promise|Map|Set|Response|FormData|URLSearchParams|Generator)$/.test(tagOf(body))
  );
}

function setHeaders(response: Response, headers: unknown): void {
  if (!IS_BUILT_IN && /^(Headers|Map)$/.test(tagOf(headers)))
    return console.error(
      `The function's headers were not sent, because Fission's Node.js image takes them only as a plain object. ${USE_BUILT_IN}`,
    );
  try {
    if (tagOf(headers) === "Headers") appendWebHeaders(response, headers as Headers);
    else response.set(headers instanceof Map ? Object.fromEntries(headers) : (headers ?? {}));
  } catch (error) {
    const message =
      "The function gave a header that HTTP does not allow. Give names and values of one line, in Latin-1.";
    throw new InvalidResponseError(message, { cause: error });
  }
}

function appendWebHeaders(response: Response, headers: Headers): void {
  // `fetch` decodes a body, but its headers still have the original encoding and length.
  const stale = isFromFetch(headers) ? ["content-encoding", "content-length"] : [];
  for (const [name, value] of headers)
    if (!HOP_BY_HOP.has(name) && !stale.includes(name)) response.append(name, value);
}

/** Returns whether the headers belong to a `fetch` response, which makes them immutable. */
function isFromFetch(headers: Headers): boolean {
  try {
    headers.delete("connection");
    return false;
  } catch {
    return true;
  }
}

function isPlain(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && Object.getPrototypeOf(value) === Object.prototype;
}
