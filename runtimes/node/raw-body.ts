/** Provides `request.rawBody` to Fission-style functions. */

import type { IncomingMessage } from "node:http";
import { hasBody } from "../../src/base/http-server.ts";
import { SECOND } from "../../src/base/time.ts";

/** The largest body that is parsed or kept, in the syntax of Express. */
export const BODY_LIMIT = process.env.BODY_PARSER_LIMIT ?? "1mb";

const [, amount = "1", unit = "m"] = /^\s*([\d.]+) *([kmgt]?)/.exec(BODY_LIMIT.toLowerCase()) ?? [];
const MAX_BYTES = Number(amount) * 1024 ** ["", "k", "m", "g", "t"].indexOf(unit);

/** How long a call waits for a body of unknown length. Its sender may be waiting for the response to begin. */
const CHUNKED_BODY_WAIT_MS = SECOND;

/**
 * Copies the body as it arrives and leaves the stream unread, so that a parser or the function can still read
 * it. Returns a function that waits until `rawBody` is set or cannot be set, if there is a body to wait for.
 */
export function recordRawBody(request: IncomingMessage): (() => Promise<void>) | undefined {
  if (!hasBody(request)) return void setRawBody(request, Buffer.alloc(0));
  const length = request.headers["content-length"];
  const tooLarge = `the body is larger than ${BODY_LIMIT}. Read the request as a stream, or raise BODY_PARSER_LIMIT.`;
  if (Number(length) > MAX_BYTES) return void setUnavailable(request, tooLarge);
  setUnavailable(
    request,
    "the body is still arriving. Read the request as a stream, or send Content-Length.",
  );

  const push = request.push.bind(request);
  const chunks: Buffer[] = [];
  let size = 0;
  let isCalled = false;
  const recorded = new Promise<void>((resolve) => {
    request.once("close", resolve);
    request.push = (chunk: Buffer | null) => {
      size += chunk?.length ?? 0;
      if (chunk && size <= MAX_BYTES) {
        chunks.push(chunk);
        // Until the function is called, nothing may be reading, and the connection must not pause.
        return push(chunk) || !isCalled;
      }
      if (chunk) setUnavailable(request, tooLarge);
      else setRawBody(request, Buffer.concat(chunks));
      request.push = push;
      resolve();
      return push(chunk);
    };
  });
  return async () => {
    await new Promise<void>((resolve) => {
      const timer = length ? undefined : setTimeout(resolve, CHUNKED_BODY_WAIT_MS);
      void recorded.then(() => resolve(clearTimeout(timer)));
    });
    isCalled = true;
  };
}

function setRawBody(request: IncomingMessage, value: unknown): void {
  Object.defineProperty(request, "rawBody", { value, writable: true, configurable: true });
}

/** Makes reading `rawBody` throw, so that no signature is checked against a part of the body. */
function setUnavailable(request: IncomingMessage, reason: string): void {
  Object.defineProperty(request, "rawBody", {
    configurable: true,
    get() {
      throw new Error(`request.rawBody is not available, because ${reason}`);
    },
    set: (value) => setRawBody(request, value),
  });
}
