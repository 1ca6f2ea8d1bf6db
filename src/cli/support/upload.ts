import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import type { Archive } from "../../api/kinds.ts";
import { ARCHIVE_PATH, archiveUrl } from "../../api/protocol.ts";

import { authHeaders } from "../../auth/sign.ts";

import { isSuccess, textOf } from "../../base/http-client.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { storageOf, storageRefusal } from "./install.ts";
import type { Connection } from "./session.ts";

export async function sha256Of(content: AsyncIterable<Uint8Array>): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of content) hash.update(chunk);
  return hash.digest("hex");
}

/** Puts a file into storage, signed with the tenant's own key. It is read more than once, and never held whole. */
export async function upload(connection: Connection, path: string, size: number): Promise<Archive> {
  const { controlPlane, storage, signer } = await storageOf(connection);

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
    ...authHeaders(signer, { ...request, bodySha256 }),
  };

  return withDeadline(30 * MINUTE, undefined, async (signal) => {
    const answer = await storage({ ...request, headers, body: Readable.from(multipart()), signal });
    const text = await textOf(answer);
    if (!isSuccess(answer)) throw storageRefusal(answer.status, text, controlPlane);
    const { id } = JSON.parse(text) as { id: string };
    return { type: "url", url: archiveUrl(controlPlane, id), checksum: { type: "sha256", sum } };
  });
}
