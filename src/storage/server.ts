/** The HTTP API of storagesvc, which uploads, downloads, lists and deletes archives. */

import type { IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { ARCHIVE_PATH } from "../api/protocol.ts";
import { BODY_DIGEST_HEADER } from "../auth/sign.ts";
import {
  sendOk,
  bodyOf,
  HttpError,
  routes,
  sendJson,
  sendText,
  splitTarget,
  type Handler,
} from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { formatBytes, GIB, MIB, readLimited, tapped } from "../base/streams.ts";
import {
  authenticate,
  mayAccess,
  newArchiveKey,
  type AccessPolicy,
  type Authentication,
  type StorageCaller,
} from "./authorize.ts";
import type { ArchiveBudgets } from "./budgets.ts";
import { hintGc } from "./gc-hint.ts";
import { parseId, relativePathOf } from "./ids.ts";
import { StoreError, type ArchiveKey, type ArchiveStore, type StagedArchive } from "./store.ts";
import { UnverifiedUploads, type AdmittedUpload } from "./unverified.ts";
import { receiveUpload } from "./upload.ts";

export interface StorageApi {
  store: ArchiveStore;
  /** Lists the archives that a tenant is shown, or all archives. */
  list: ArchiveStore["list"];
  policy: AccessPolicy;
  budgets: ArchiveBudgets;
  log: Logger;
  /** Called when an archive has been stored, and when an authorized caller requests it. */
  onUse: (key: ArchiveKey, use: "uploaded" | "requested") => void;
  uploadLimit?: number;
}

/**
 * The storage type that is reported, even on S3. Given `s3`, Fission's CLI writes an AWS URL into the Package
 * whatever the endpoint is, which works only for a public bucket. Given `local`, it writes a storagesvc URL.
 */
const STORAGE_TYPE = "local";

export function storageRoutes(api: StorageApi): Handler {
  const { store, list, policy, budgets, log, onUse, uploadLimit = 2 * GIB } = api;
  const unverified = new UnverifiedUploads(store);
  const idOf = (key: ArchiveKey) => store.idPrefix + relativePathOf(key);

  const authenticateRequest = async (request: IncomingMessage) => {
    const authentication = authenticate(request, policy);
    authentication.update(await readLimited(bodyOf(request), MIB));
    const id = new URLSearchParams(splitTarget(request.url).query).get("id");
    return { caller: authentication.verify(), id };
  };

  // Another tenant's archive gets the same response as an archive that does not exist.
  const notFound = () => new HttpError(404, "No such archive.");
  const resolveArchive = async ({ method }: IncomingMessage, caller: StorageCaller, id: string | null) => {
    if (!id) throw new HttpError(400, "Name the archive with ?id=.");
    const key = parseId(id, store.idPrefix);
    if (!key || !(await mayAccess(caller, key, method, policy))) throw notFound();
    return key;
  };

  const read: Handler = async (request, response) => {
    const { caller, id } = await authenticateRequest(request);
    const wantsContent = request.method === "GET";
    if (id === null && wantsContent) return sendJson(response, 200, (await list(caller.tenant)).map(idOf));

    const key = await resolveArchive(request, caller, id);
    onUse(key, "requested");
    const archive = wantsContent ? await store.open(key) : undefined;
    const size = wantsContent ? archive?.size : await store.sizeOf(key);
    if (size === undefined) throw notFound();
    response.writeHead(200, {
      "content-type": "application/octet-stream",
      "content-length": size,
      "x-fission-storagetype": STORAGE_TYPE,
    });
    if (archive) await pipeline(archive.content.on("data", hintGc), response);
    else response.end();
  };

  /**
   * Admits an upload or throws. Cladding's clients declare the body's digest, so their signature is verified
   * before the body is read.
   */
  const admit = async (
    { headers }: IncomingMessage,
    authentication: Authentication,
    size: number,
  ): Promise<AdmittedUpload> => {
    const digest = headers[BODY_DIGEST_HEADER];
    if (typeof digest === "string") {
      authentication.verify(digest);
      return { end: await budgets.reserve(authentication.claimedTenant, size) };
    }
    // The caller is not verified until the body has ended. Until then, the claimed tenant is used only to
    // reject early an upload that cannot fit.
    await budgets.check(authentication.claimedTenant, size);
    return authentication.isSigned ? unverified.admit(size) : { end: () => undefined };
  };

  const write: Handler = async (request, response) => {
    const authentication = authenticate(request, policy);
    const size = declaredSize(request, uploadLimit);
    const key = newArchiveKey(authentication.claimedTenant, policy);
    const { count, signal, end } = await admit(request, authentication, size);
    let staged: StagedArchive | undefined;
    try {
      const received = await receiveUpload(request, {
        size,
        limit: uploadLimit,
        observe: authentication.update,
        stage: (content) => store.stage(key, count ? tapped(content, count) : content, size),
        signal,
      });
      staged = received;
      authentication.verify();
      await budgets.commitWithinBudget(key.owner, size, () => received.commit());
    } catch (error) {
      await staged?.discard();
      throw error;
    } finally {
      end();
    }
    onUse(key, "uploaded");
    sendJson(response, 200, { id: idOf(key) });
  };

  const remove: Handler = async (request, response) => {
    const { caller, id } = await authenticateRequest(request);
    const key = await resolveArchive(request, caller, id);
    if (!(await store.remove(key))) throw notFound();
    budgets.invalidate(key.owner);
    sendText(response, 200, "");
  };

  const handler = routes({
    "GET /healthz": sendOk,
    [`GET ${ARCHIVE_PATH}`]: read,
    [`HEAD ${ARCHIVE_PATH}`]: read,
    [`POST ${ARCHIVE_PATH}`]: write,
    [`DELETE ${ARCHIVE_PATH}`]: remove,
  });
  return async (request, response) => {
    try {
      await handler(request, response);
    } catch (error) {
      if (!(error instanceof StoreError)) throw error;
      log.error("the store has failed", { error });
      throw new HttpError(503, "The bucket cannot be used at present. The log of storagesvc has the cause.", {
        headers: { "retry-after": "5" },
      });
    }
  };
}

function declaredSize({ headers }: IncomingMessage, limit: number): number {
  const size = String(headers["x-file-size"]);
  if (!/^\d+$/.test(size)) throw new HttpError(400, "Give the archive's size in bytes in X-File-Size.");
  if (Number(size) > limit) throw new HttpError(413, `An archive may hold ${formatBytes(limit)} at most.`);
  return Number(size);
}
