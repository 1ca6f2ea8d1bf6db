/** Provides `request.rawBody` to Fission-style functions. */

import { AsyncResource } from "node:async_hooks";
import type { IncomingMessage } from "node:http";
import { hasBody } from "../../src/base/http-server.ts";
import { SECOND } from "../../src/base/time.ts";

/** The largest body that is parsed or kept, in the syntax of Express. */
export const BODY_LIMIT = process.env.BODY_PARSER_LIMIT ?? "1mb";

const [, amount = "1", unit = "m"] = /^\s*([\d.]+) *([kmgt]?)/.exec(BODY_LIMIT.toLowerCase()) ?? [];
const MAX_BYTES = Number(amount) * 1024 ** ["", "k", "m", "g", "t"].indexOf(unit);

/** Matches an absent Content-Type, and the types that are made for streams of messages or media. */
const STREAM_TYPE = /^($|audio\/|video\/|application\/((x-)?ndjson|jsonl|json-seq|grpc|connect\+))/i;

/**
 * How long a call waits for a body that has such a type and no length. Its sender may be waiting for the
 * response to begin. A call waits for any other body until it is complete or too large.
 */
const STREAM_WAIT_MS = SECOND;

const EMPTY = Buffer.alloc(0);

/**
 * Copies a body as it arrives and leaves the stream unread, so that a parser or the function can still read it.
 * Create it before the first byte of the body is parsed.
 */
export class RawBody {
  readonly #mayBeStream: boolean;
  #state: "arriving" | "tooLarge" | Buffer = "arriving";
  #isCalled = false;
  #onSettled: (() => void) | undefined;

  constructor(request: IncomingMessage) {
    const length = request.headers["content-length"];
    this.#mayBeStream = length === undefined && STREAM_TYPE.test(request.headers["content-type"] ?? "");
    if (!hasBody(request)) this.#state = EMPTY;
    else if (Number(length) > MAX_BYTES) this.#state = "tooLarge";
    else this.#record(request);
  }

  /** Returns the body. It throws if it has only a part, so that no signature is checked against that part. */
  bytes(): Buffer {
    if (typeof this.#state !== "string") return this.#state;
    const reason = {
      tooLarge: `is larger than ${BODY_LIMIT}. Read the request as a stream, or raise BODY_PARSER_LIMIT.`,
      arriving: "is still arriving. Read the request as a stream, or send Content-Length.",
    }[this.#state];
    throw new Error(`request.rawBody is not available, because the body ${reason}`);
  }

  /** Calls `next` once, when there is no reason to wait for more of the body, unless the caller leaves first. */
  whenSettled(next: () => void): void {
    if (this.#state !== "arriving") return next();
    const onSettled = () => {
      if (this.#isCalled) return;
      this.#isCalled = true;
      clearTimeout(timer);
      next();
    };
    const timer = this.#mayBeStream ? setTimeout(onSettled, STREAM_WAIT_MS) : undefined;
    // The HTTP parser reports the end of the body outside the request's asynchronous context.
    this.#onSettled = AsyncResource.bind(() => process.nextTick(onSettled));
  }

  #record(request: IncomingMessage): void {
    const push = request.push.bind(request);
    const chunks: Buffer[] = [];
    let size = 0;
    request.push = (chunk: Buffer | null) => {
      size += chunk?.length ?? 0;
      if (chunk && size <= MAX_BYTES) {
        chunks.push(chunk);
        // Until the function is called, nothing may be reading, and the connection must not pause.
        return push(chunk) || !this.#isCalled;
      }
      this.#state = chunk ? "tooLarge" : Buffer.concat(chunks);
      request.push = push;
      this.#onSettled?.();
      return push(chunk);
    };
  }
}
