/** Uploads archives to the storage service, and downloads them from it or from another URL. */

import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rename, rm, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { Archive } from "../../api/kinds.ts";
import { ARCHIVE_PATH, archiveTarget, isStorageServiceUrl } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { errorCodeOf, ignoreMissing, messageOf, UserError } from "../../base/errors.ts";
import { isStream, isSuccess, textOf, type HttpResponse, type HttpClient } from "../../base/http-client.ts";
import { HttpError } from "../../base/http-server.ts";
import { formatBytes, tapped } from "../../base/streams.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { upload } from "../../fetcher/upload.ts";
import { findControlPlane, tenantSigner } from "./discovery.ts";
import { terminalProgress } from "../output/progress.ts";
import type { Connection } from "../framework/context.ts";
import { storageOf, storageError } from "./signed-clients.ts";

const TRANSFER_DEADLINE_MS = 30 * MINUTE;

/** Returns the archive ID in a URL of the storage service, or `undefined` for a URL of another form. */
export function storedId(url = ""): string | undefined {
  const { pathname, searchParams } = URL.parse(url) ?? {};
  return (pathname === ARCHIVE_PATH && searchParams?.get("id")) || undefined;
}

/** Returns a URL that is safe to print: it has no credentials and no signed query. */
export function shownUrl(url: string): string {
  const id = storedId(url);
  return url.replace(/\/\/[^/?]*@/, "//").replace(/\?.*/s, () => (id ? `?id=${encodeURIComponent(id)}` : ""));
}

/** Sends a signed request to storage, and passes a successful response to `read`. */
export async function callStorage<T>(
  connection: Connection,
  request: { method: string; target: string },
  read: (response: HttpResponse) => Promise<T>,
  deadlineMs = MINUTE,
): Promise<T> {
  const { storage, signer, controlPlane } = await storageOf(connection);
  return withDeadline(deadlineMs, undefined, async (signal) => {
    const response = await storage(signed(signer, { ...request, signal }));
    if (isSuccess(response)) return read(response);
    // A response to HEAD has no body.
    const body = (await textOf(response)) || (response.status === 404 ? "No such archive." : "");
    throw storageError(response.status, body, controlPlane);
  });
}

/** Uploads a file to storage, and shows the progress on standard error. */
export async function uploadFile(connection: Connection, path: string) {
  const stats = await stat(path);
  if (!stats.isFile()) throw new UserError(`${path} is not a file. Zip it first.`);
  const { storage, controlPlane } = await storageOf(connection);
  const progress = terminalProgress();
  progress.step(`Uploading ${formatBytes(stats.size)}`);

  const reporting: HttpClient = (request) => {
    if (!isStream(request.body)) return storage(request);
    let sent = 0;
    const report = ({ length }: Buffer) => progress.bytes(Math.min((sent += length), stats.size), stats.size);
    return storage({ ...request, body: Readable.from(tapped(request.body, report)) });
  };
  const signer = () => tenantSigner(connection);
  return upload({ storage: reporting, signer, controlPlane }, path, stats.size).catch((error: unknown) => {
    throw error instanceof HttpError ? storageError(error.status, error.message, controlPlane) : error;
  });
}

/**
 * Writes an archive to `file`, or to standard output. A file appears only once it is complete and its
 * checksum matches.
 */
export async function download(connection: Connection, archive: Archive, file?: string): Promise<void> {
  const existing = file ? await stat(file).catch(ignoreMissing) : undefined;
  if (existing?.isDirectory()) throw new UserError(`${file} is a folder. Name a file with --output.`);
  if (!file)
    return read(connection, archive, (content) =>
      pipeline(content, rejectBinaryOnTerminal, process.stdout, { end: false }),
    );
  // A device or a pipe must be written to, never replaced.
  if (existing && !existing.isFile())
    return read(connection, archive, (content) => pipeline(content, createWriteStream(file)));

  await stat(dirname(file));
  const partial = `${file}.${process.pid}.part`;
  try {
    await read(connection, archive, (content) => pipeline(content, createWriteStream(partial)));
    await rename(partial, file);
  } finally {
    await rm(partial, { force: true });
  }
}

async function read(
  connection: Connection,
  { oci, literal, url = "", checksum }: Archive,
  consume: (content: AsyncIterable<Buffer>) => Promise<void>,
): Promise<void> {
  if (oci)
    throw new UserError(`The code is in the image ${oci.image}. Pull the image with a registry client.`);
  if (literal) return consume(Readable.from([Buffer.from(literal, "base64")]));

  const id = storedId(url);
  if (
    id &&
    isStorageServiceUrl(new URL(url), await findControlPlane(connection.kube, connection.namespace))
  ) {
    const request = { method: "GET", target: archiveTarget(id) };
    const consumeBody = ({ body }: HttpResponse) => consume(verified(body, checksum?.sum));
    return callStorage(connection, request, consumeBody, TRANSFER_DEADLINE_MS);
  }
  await withDeadline(TRANSFER_DEADLINE_MS, undefined, async (signal) => {
    await consume(verified(await contentAt(url, signal), checksum?.sum));
  });
}

/** Downloads from a URL outside the storage service. */
export async function contentAt(url: string, signal: AbortSignal): Promise<Readable> {
  const downloadError = (cause: string) => new UserError(`Cannot download ${shownUrl(url)} (${cause}).`);
  const { ok, status, body } = await fetch(url, { signal }).catch((error: unknown) => {
    throw downloadError(errorCodeOf(error) ?? messageOf(error).replaceAll(url, shownUrl(url)));
  });
  if (!ok || !body) throw downloadError(`it answered ${status}`);
  return Readable.from(body);
}

async function* verified(content: AsyncIterable<Buffer>, sum: string | undefined): AsyncGenerator<Buffer> {
  const hash = createHash("sha256");
  yield* tapped(content, (chunk) => hash.update(chunk));
  if (sum && hash.digest("hex") !== sum)
    throw new UserError(
      "The archive does not match its Package's checksum. It has changed since it was deployed.",
    );
}

/** Passes content through, but throws if binary data would be written to a terminal. */
function rejectBinaryOnTerminal(content: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  return tapped(content, (chunk) => {
    if (process.stdout.isTTY && chunk.includes(0))
      throw new UserError("The code is a zip or a program, not text. Send the output to a file.");
  });
}
