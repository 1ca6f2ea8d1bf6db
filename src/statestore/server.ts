/** Serves the state store's protocol. A request for one store must be signed with its tenant's key. */

import { parseStoreName, STORE_NAME, STORE_PATH } from "../api/store-protocol.ts";
import { REQUESTS, type Operation } from "../api/store-requests.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { verificationOf } from "../auth/verify.ts";
import { parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { bodyOf, HttpError, routes, sendJson, splitTarget, type Handler } from "../base/http-server.ts";
import { throttled, type Logger } from "../base/log.ts";
import { MIB, readLimited } from "../base/streams.ts";
import { MINUTE } from "../base/time.ts";
import { operationsOn } from "./operations.ts";
import { parsed } from "./parse.ts";
import type { Stores } from "./stores.ts";

const MAX_REQUEST_BYTES = 16 * MIB;
const ON_ALL_STORES: Operation[] = ["listStores", "snapshot", "readUsage"];

export function storeRoutes(stores: Stores, keys: MasterKeyring | undefined, log: Logger): Handler {
  const operations = operationsOn(stores);
  const warn = throttled(log, MINUTE);

  const handlerOf =
    (operation: Operation): Handler =>
    async (request, response) => {
      const name = new URLSearchParams(splitTarget(request.url).query).get("store") ?? "";
      if (name ? !STORE_NAME.test(name) : !ON_ALL_STORES.includes(operation))
        throw new HttpError(400, "?store= must name a store, as NAMESPACE or NAMESPACE.IDENTITY.");
      const namespace = name ? parseStoreName(name).namespace : undefined;
      const verification = verificationOf(request, keys?.("statestore"));
      const body = await readLimited(bodyOf(request), MAX_REQUEST_BYTES);
      if (keys)
        verification?.update(body).match(keys("statestore", namespace).map((key) => ({ key, namespace })));

      const store = name && stores.ownerOf(name);
      if (store === undefined) throw new HttpError(410, "The store's tenant has been purged.");
      const result = await operations[operation](
        store,
        parsed(REQUESTS[operation], parseJson(body)) as never,
      ).catch((error: unknown) => {
        if (error instanceof HttpError) throw error;
        warn(operation, "an operation failed", { operation, store, error });
        throw new HttpError(503, `The state store's database has failed: ${messageOf(error)}.`);
      });
      sendJson(response, 200, result);
    };
  const names = Object.keys(REQUESTS) as Operation[];
  return routes(Object.fromEntries(names.map((name) => [`POST ${STORE_PATH}${name}`, handlerOf(name)])));
}
