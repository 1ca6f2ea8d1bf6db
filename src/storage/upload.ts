import type { IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { Busboy, type BusboyHeaders, type BusboyInstance } from "@fastify/busboy";
import { codeOf } from "../base/errors.ts";
import { bodyOf, HttpError } from "../base/http-server.ts";
import { limited, tapped, TooLargeError } from "../base/streams.ts";
import type { ArchiveStore, Staged } from "./store.ts";

const FIELD = "uploadfile";
const MALFORMED = `Send the archive as the multipart/form-data field "${FIELD}".`;

/** Streams a multipart upload into the store, showing every byte of the body to `observe`. A failure leaves nothing. */
export async function receiveUpload(
  request: IncomingMessage,
  { store, limit, observe }: { store: ArchiveStore; limit: number; observe: (chunk: Buffer) => unknown },
): Promise<Staged> {
  const parser = multipartParser(request);
  let staging: Promise<Staged> | undefined;
  let storeError: Error | undefined;

  parser.on("file", (field, content) => {
    if (field !== FIELD || staging) return void content.on("error", () => undefined).resume();
    parser.once(
      "close",
      () => parser.writableFinished || content.destroy(new Error("the upload was cut off")),
    );
    staging = store.stage(content);
    staging.catch((error: Error) => {
      if (codeOf(error) === "ENOSPC")
        storeError = new HttpError(507, "The storage volume is full. Enlarge it.");
      parser.destroy(error);
    });
  });

  try {
    await pipeline(tapped(limited(bodyOf(request), limit), observe), parser);
    if (!staging) throw new Error("no file");
    return await staging;
  } catch (error) {
    await staging?.then(
      (staged) => staged.discard(),
      () => undefined,
    );
    if (storeError) throw storeError;
    throw error instanceof TooLargeError || codeOf(error)
      ? error
      : new HttpError(400, MALFORMED, { cause: error });
  }
}

function multipartParser({ headers }: IncomingMessage): BusboyInstance {
  try {
    if (!headers["content-type"]?.toLowerCase().startsWith("multipart/")) throw new Error("not multipart");
    return new Busboy({ headers: headers as BusboyHeaders, limits: { fields: 16, parts: 32 } });
  } catch (cause) {
    throw new HttpError(400, MALFORMED, { cause });
  }
}
