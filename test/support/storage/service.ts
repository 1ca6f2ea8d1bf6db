/** Serves the API of storagesvc without a cluster, and provides a client for it. */

import { archiveTarget } from "../../../src/api/protocol.ts";
import { deriveKey } from "../../../src/auth/derive.ts";
import { signed, type Signer } from "../../../src/auth/sign.ts";
import { sha256 } from "../../../src/base/data.ts";
import { httpClient } from "../../../src/base/http-client.ts";
import { listen, type HttpListener } from "../../../src/base/http-server.ts";
import { silentLogger, type Logger } from "../../../src/base/log.ts";
import { readLimited } from "../../../src/base/streams.ts";
import type { AccessPolicy } from "../../../src/storage/authorize.ts";
import { ArchiveBudgets } from "../../../src/storage/budgets.ts";
import type { ArchiveReference } from "../../../src/storage/references.ts";
import { S3Store } from "../../../src/storage/s3/store.ts";
import { storageRoutes, type StorageApi } from "../../../src/storage/server.ts";
import type { StorageSettings } from "../../../src/storage/storage.ts";
import { UnscopedArchives } from "../../../src/storage/fission/unscoped-archives.ts";
import { VolumeStore } from "../../../src/storage/volume-store.ts";
import { request } from "../load.ts";

const master = Buffer.from("master");
export const tenant = (namespace: string): Signer => ({
  key: deriveKey(master, "storagesvc", namespace),
  namespace,
});
export const SERVICE: Signer = { key: deriveKey(master, "storagesvc") };

export interface Options extends Partial<AccessPolicy>, Partial<Pick<StorageApi, "onUse" | "uploadLimit">> {
  budget?: number;
  references?: (tenant: string) => ArchiveReference[];
  log?: Logger;
}

export async function serveStorage(
  backend: StorageSettings["backend"],
  options: Options = {},
): Promise<HttpListener> {
  const {
    budget,
    references = () => [],
    log = silentLogger,
    onUse = () => undefined,
    uploadLimit,
    ...rest
  } = options;
  const store =
    "volume" in backend ? await VolumeStore.open(backend.volume) : await S3Store.open(backend, log);
  const unscoped = new UnscopedArchives(store, (name) => Promise.resolve(references(name)));
  const policy: AccessPolicy = {
    keys: (name, namespace) => [deriveKey(master, name, namespace)],
    acceptStockCli: true,
    isTenant: (name) => name !== "gone",
    isGrantedByOwner: () => false,
    mayReadUnscoped: (name, archive) => unscoped.isGranted(name, archive),
    onBadSignature: () => undefined,
    ...rest,
  };
  const list = (owner?: string) => store.list(owner);
  const budgets = new ArchiveBudgets(list, () => budget);
  const handler = storageRoutes({ store, list, policy, budgets, log, onUse, uploadLimit });
  return listen({ host: "127.0.0.1", port: 0 }, handler, log);
}

export function form(content: string | Buffer): Buffer {
  const head = '--b\r\nContent-Disposition: form-data; name="uploadfile"; filename="f"\r\n\r\n';
  return Buffer.concat([head, content, "\r\n--b--\r\n"].map((each) => Buffer.from(each)));
}

export function formHeaders(size: number): Record<string, string> {
  return { "content-type": "multipart/form-data; boundary=b", "x-file-size": String(size) };
}

export function storageClient(origin: string) {
  const send = (signer: Signer, options: Parameters<typeof signed>[1]) =>
    request(origin, options.target, signed(signer, options));
  const post = (
    signer: Signer,
    content: string | Buffer = "code",
    { body = form(content), headers = {} } = {},
  ) =>
    send(signer, {
      method: "POST",
      target: "/v1/archive",
      headers: { ...formHeaders(content.length), ...headers },
      body,
    });
  return {
    origin,
    post,
    upload: async (signer: Signer, content?: string | Buffer): Promise<string> => {
      const { status, text } = await post(signer, content);
      if (status !== 200) throw new Error(`the upload failed with ${status}: ${text}`);
      return (JSON.parse(text) as { id: string }).id;
    },
    get: (signer: Signer, id: string, method = "GET") => send(signer, { method, target: archiveTarget(id) }),
    list: async (signer: Signer) =>
      JSON.parse((await send(signer, { target: "/v1/archive" })).text) as string[],
    digestOf: async (signer: Signer, id: string) =>
      sha256(
        await readLimited((await httpClient(origin)(signed(signer, { target: archiveTarget(id) }))).body),
      ),
  };
}
