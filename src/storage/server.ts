import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { Port } from "../api/names.ts";
import { ARCHIVE_PATH } from "../api/protocol.ts";
import {
  answerOk,
  bodyOf,
  HttpError,
  listen,
  routes,
  sendJson,
  sendText,
  splitTarget,
  type Handler,
} from "../base/http-server.ts";
import { GIB, MIB, readAll } from "../base/streams.ts";
import type { KeyedContext, Running } from "../tenancy/component.ts";
import { authenticate, mayReach, type AccessPolicy, type Caller } from "./access.ts";
import { ArchiveBudgets } from "./budgets.ts";
import type { ArchiveKey, ArchiveStore } from "./store.ts";
import { receiveUpload } from "./upload.ts";
import { VolumeStore } from "./volume-store.ts";

export async function startStorage(
  { keys, tenants, network, log }: KeyedContext,
  { volume, acceptStockCli }: { volume: string; acceptStockCli: boolean },
): Promise<Running> {
  const store = await VolumeStore.open(volume);
  const handler = storageRoutes(store, {
    keys,
    acceptStockCli,
    isTenant: (namespace) => tenants.serves(namespace),
    inherits: (tenant, owner) => tenants.get(tenant)?.archivesOf?.includes(owner) ?? false,
    budgetOf: (tenant) => tenants.get(tenant)?.budget.archiveBytes,
    onBadSignature: (tenant) => tenants.health.suspect(tenant),
  });
  const listener = await listen(network.bind(Port.storage), handler, log);
  return {
    useOf: async (tenant) => (tenants.get(tenant) ? { archiveBytes: await store.sizeOf(tenant) } : {}),
    stop: () => listener.close(),
  };
}

export function storageRoutes(store: ArchiveStore, policy: AccessPolicy, uploadLimit = 2 * GIB): Handler {
  const budgets = new ArchiveBudgets(store, policy.budgetOf);

  const identify = async (request: IncomingMessage): Promise<{ caller: Caller; id: string | null }> => {
    const authentication = authenticate(request, policy);
    authentication.update(await readAll(bodyOf(request), MIB));
    return {
      caller: authentication.caller(),
      id: new URLSearchParams(splitTarget(request.url).query).get("id"),
    };
  };

  // Another tenant's archive gets the same answer as one that does not exist.
  const notFound = () => new HttpError(404, "No such archive.");
  const locate = ({ method }: IncomingMessage, caller: Caller, id: string | null): ArchiveKey => {
    if (!id) throw new HttpError(400, "Name the archive with ?id=.");
    const key = store.keyOf(id);
    if (!key || !mayReach(caller, key, method, policy)) throw notFound();
    return key;
  };

  const read: Handler = async (request, response) => {
    const { caller, id } = await identify(request);
    if (id === null && request.method === "GET") {
      return sendJson(
        response,
        200,
        (await store.list(caller.tenant)).map((key) => store.idOf(key)),
      );
    }
    const archive = await store.open(locate(request, caller, id));
    if (!archive) throw notFound();
    response.writeHead(200, {
      "content-type": "application/octet-stream",
      "content-length": archive.size,
      "x-fission-storagetype": store.type,
    });
    if (request.method === "GET") return pipeline(archive.content, response);
    archive.content.destroy();
    response.end();
  };

  return routes({
    "GET /healthz": answerOk,
    [`GET ${ARCHIVE_PATH}`]: read,
    [`HEAD ${ARCHIVE_PATH}`]: read,

    [`POST ${ARCHIVE_PATH}`]: async (request, response) => {
      const authentication = authenticate(request, policy);
      const size = String(request.headers["x-file-size"]);
      if (!/^\d+$/.test(size)) throw new HttpError(400, "Give the archive's size in bytes in X-File-Size.");

      // Only a courtesy, which saves the upload: who is asking is not known until it has ended.
      await budgets.check(authentication.claimed, Number(size));
      const staged = await receiveUpload(request, {
        store,
        limit: uploadLimit,
        observe: authentication.update,
      });
      try {
        const key = { owner: authentication.caller().tenant, name: randomUUID() };
        if (staged.size !== Number(size))
          throw new HttpError(400, `Got ${staged.size} bytes, but X-File-Size says ${size}.`);
        await budgets.spend(key.owner, staged.size, () => staged.commit(key));
        sendJson(response, 200, { id: store.idOf(key) });
      } catch (error) {
        await staged.discard();
        throw error;
      }
    },

    [`DELETE ${ARCHIVE_PATH}`]: async (request, response) => {
      const { caller, id } = await identify(request);
      if (!(await store.remove(locate(request, caller, id)))) throw notFound();
      sendText(response, 200, "");
    },
  });
}
