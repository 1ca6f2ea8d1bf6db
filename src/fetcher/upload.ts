/** Uploads an archive to the storage service. */

import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { ARCHIVE_PATH, archiveUrl } from "../api/protocol.ts";
import { authHeaders, BODY_DIGEST_HEADER, type Signer } from "../auth/sign.ts";
import { isSuccess, textOf, type HttpClient } from "../base/http-client.ts";
import { HttpError } from "../base/http-server.ts";
import { MINUTE, withDeadline } from "../base/time.ts";

export interface UploadTarget {
  storage: HttpClient;
  /**
   * Returns the signing key. It is called after hashing, because a key can be rotated out while a large file
   * is hashed.
   */
  signer: () => Signer | Promise<Signer>;
  controlPlane: string;
}

export async function sha256Of(content: AsyncIterable<Uint8Array>): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of content) hash.update(chunk);
  return hash.digest("hex");
}

/**
 * Uploads a file, and returns its URL and checksum. The file is streamed, once for each hash and once to send
 * it. An error response is thrown as an `HttpError`.
 */
export async function upload({ storage, signer, controlPlane }: UploadTarget, path: string, size: number) {
  const boundary = randomUUID();
  async function* multipart() {
    yield Buffer.from(
      `--${boundary}\r\nContent-Disposition: form-data; name="uploadfile"; filename="archive"\r\n\r\n`,
    );
    yield* createReadStream(path) as AsyncIterable<Buffer>;
    yield Buffer.from(`\r\n--${boundary}--\r\n`);
  }
  const [sum, bodySha256] = await Promise.all([sha256Of(createReadStream(path)), sha256Of(multipart())]);
  const request = { method: "POST", target: ARCHIVE_PATH };
  const headers = {
    "content-type": `multipart/form-data; boundary=${boundary}`,
    "x-file-size": String(size),
    [BODY_DIGEST_HEADER]: bodySha256,
    ...authHeaders(await signer(), { ...request, bodySha256 }),
  };

  return withDeadline(30 * MINUTE, undefined, async (signal) => {
    const response = await storage({ ...request, headers, body: Readable.from(multipart()), signal });
    const text = await textOf(response);
    if (!isSuccess(response)) throw new HttpError(response.status, text);
    const { id } = JSON.parse(text) as { id: string };
    return { url: archiveUrl(controlPlane, id), checksum: { type: "sha256" as const, sum } };
  });
}
