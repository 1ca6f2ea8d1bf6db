/** Downloads an archive from the storage service or from an external URL. */

import { createHash } from "node:crypto";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { isStorageServiceUrl, storageClient } from "../api/protocol.ts";
import type { TenantKeyring } from "../auth/keyring.ts";
import { signed } from "../auth/sign.ts";
import { errorCodeOf, messageOf } from "../base/errors.ts";
import { isSuccess, isUnreachable, withRetry } from "../base/http-client.ts";
import { limited } from "../base/streams.ts";
import { MINUTE } from "../base/time.ts";
import type { AddressResolver } from "../kube/address-resolver.ts";
import { MAX_DOWNLOAD_BYTES } from "./limits.ts";

export interface Downloader {
  addresses: AddressResolver;
  keys: TenantKeyring | undefined;
  namespace: string;
  controlPlane: string;
}

/** Saves `url` to `path`, and returns the SHA-256 of the content. */
export async function download(
  downloader: Downloader,
  url: URL,
  path: string,
  signal: AbortSignal,
): Promise<string> {
  const isInStorage = isStorageServiceUrl(url, downloader.controlPlane);
  const attempt = async () => {
    const content = await (isInStorage ? fromStorage(downloader, url, signal) : fromExternalUrl(url, signal));
    return saveAndHash(limited(content, MAX_DOWNLOAD_BYTES), path, signal);
  };
  // The storage service has one replica when it uses a volume, so retry for as long as a restart takes.
  const isRetryable = (error: unknown) =>
    isInStorage && (isUnreachable(error) || errorCodeOf(error) === "ECONNRESET");
  return withRetry(attempt, { retryForMs: MINUTE, isRetryable, signal });
}

/** Writes `content` to `path`, and returns its SHA-256. */
export async function saveAndHash(
  content: AsyncIterable<Buffer>,
  path: string,
  signal: AbortSignal,
): Promise<string> {
  const [hash, file] = [createHash("sha256"), openSync(path, "w")];
  try {
    for await (const chunk of content) {
      signal.throwIfAborted();
      hash.update(chunk);
      writeFileSync(file, chunk);
    }
    return hash.digest("hex");
  } finally {
    closeSync(file);
  }
}

async function fromStorage(
  { addresses, keys, namespace, controlPlane }: Downloader,
  url: URL,
  signal: AbortSignal,
) {
  const storage = storageClient({ addresses, controlPlane });
  const signer = { key: keys?.("storagesvc")[0], namespace };
  const response = await storage(signed(signer, { target: url.pathname + url.search, signal }));
  if (isSuccess(response)) return response.body;
  response.body.resume();
  throw new Error(
    response.status === 404
      ? "storage has no such archive for this tenant"
      : `the storage service responded with ${response.status}`,
  );
}

async function fromExternalUrl(url: URL, signal: AbortSignal): Promise<AsyncIterable<Buffer>> {
  // `fetch` rejects a URL that contains credentials, and would quote them in its error.
  const withoutCredentials = Object.assign(new URL(url), { username: "", password: "" });
  const credentials = Buffer.from(decodeURIComponent(`${url.username}:${url.password}`)).toString("base64");
  const headers = url.username ? { authorization: `Basic ${credentials}` } : undefined;

  const response = await fetch(withoutCredentials, { headers, signal }).catch((error: unknown) => {
    throw new Error(messageOf(error instanceof Error && error.cause ? error.cause : error), { cause: error });
  });
  if (response.ok && response.body) return response.body;
  await response.body?.cancel();
  throw new Error(`the server answered ${response.status}`);
}
