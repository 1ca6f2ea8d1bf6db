/** Parses a multipart upload, and streams its file to the store. */

import type { IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { Busboy, type BusboyHeaders, type BusboyInstance } from "@fastify/busboy";
import { errorCodeOf } from "../base/errors.ts";
import { bodyOf, HttpError } from "../base/http-server.ts";
import { limited, tapped, TooLargeError } from "../base/streams.ts";
import { MINUTE, onAbort } from "../base/time.ts";
import { hintGc } from "./gc-hint.ts";
import { StoreError, type StagedArchive } from "./store.ts";

const FIELD = "uploadfile";
const FILE_START_TIMEOUT_MS = MINUTE;
const MALFORMED = `Send the archive as the multipart/form-data field "${FIELD}".`;

interface UploadOptions {
  /** The size of the archive that the sender has declared. */
  size: number;
  /** The maximum size of the whole body. */
  limit: number;
  /** Called with every chunk of the body. */
  observe: (chunk: Buffer) => unknown;
  stage: (content: AsyncIterable<Buffer>) => Promise<StagedArchive>;
  /** Fails the upload with the signal's reason, even if the sender has stalled. */
  signal?: AbortSignal;
}

/** Streams the file of a multipart upload to `stage`. After a failure, nothing is left in the store. */
export async function receiveUpload(
  request: IncomingMessage,
  { size, limit, observe, stage, signal }: UploadOptions,
): Promise<StagedArchive> {
  const parser = multipartParser(request);
  let staging: Promise<StagedArchive> | undefined;

  parser.on("file", (field, content) => {
    // The store may start reading a moment later, and gets the error then.
    content.on("error", () => undefined);
    if (field !== FIELD || staging) return void content.resume();
    parser.once(
      "close",
      () => parser.writableFinished || content.destroy(new Error("the upload was cut off")),
    );
    staging = stage(withExactSize(content, size));
    staging.catch((error: Error) => parser.destroy(error));
  });

  // If a form closes before its first part, the parser never finishes, and stops reading the rest of the
  // body.
  const timer = setTimeout(
    () => void (staging ?? parser.destroy(new Error("no file"))),
    FILE_START_TIMEOUT_MS,
  );
  async function* body() {
    yield* tapped(limited(bodyOf(request), limit), observe);
    // The error is thrown, because from Node.js 22 on, a pipeline misses the error of a parser that is
    // destroyed at this point.
    if (!staging && parser.writableLength === 0) throw new Error("no file");
  }

  const aborted = new Promise<never>((_, reject) =>
    onAbort(signal, () => {
      reject(signal?.reason as Error);
      parser.destroy(signal?.reason as Error);
    }),
  );

  try {
    await Promise.race([pipeline(body(), parser), aborted]).finally(() => clearTimeout(timer));
    if (!staging) throw new Error("no file");
    return await staging;
  } catch (error) {
    await staging?.then(
      (staged) => staged.discard(),
      () => undefined,
    );
    const isKnownError = [HttpError, StoreError, TooLargeError].some((kind) => error instanceof kind);
    throw isKnownError || errorCodeOf(error) ? error : new HttpError(400, MALFORMED, { cause: error });
  }
}

async function* withExactSize(content: AsyncIterable<Buffer>, size: number): AsyncGenerator<Buffer> {
  let received = 0;
  for await (const chunk of content) {
    hintGc(chunk);
    received += chunk.length;
    if (received > size) throw new HttpError(400, `Got more than the ${size} bytes that X-File-Size says.`);
    yield chunk;
  }
  if (received < size) throw new HttpError(400, `Got ${received} bytes, but X-File-Size says ${size}.`);
}

function multipartParser({ headers }: IncomingMessage): BusboyInstance {
  try {
    if (!headers["content-type"]?.toLowerCase().startsWith("multipart/")) throw new Error("not multipart");
    return new Busboy({ headers: headers as BusboyHeaders, limits: { fields: 16, parts: 32 } });
  } catch (cause) {
    throw new HttpError(400, MALFORMED, { cause });
  }
}
