/** Sends an attempt of a call to the router, which passes it to the function as the request that was accepted. */

import send from "undici/lib/api/api-request.js";
import Pool from "undici/lib/dispatcher/pool.js";
import { DELIVERY_PATH, type Delivery } from "../../api/invocations.ts";
import { parseStoreName } from "../../api/store-protocol.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { signed } from "../../auth/sign.ts";
import { SECOND } from "../../base/time.ts";
import { outcomeOf, outcomeOfError } from "../../invoke/client.ts";
import type { DispatcherOptions } from "./dispatcher.ts";
import { MAX_RESULT_BYTES } from "./decide.ts";

export function routerDelivery(
  origin: string,
  keys: MasterKeyring | undefined,
): DispatcherOptions["deliver"] {
  // The router enforces the function's timeout, and TCP keep-alive finds a router whose node has failed.
  const pool = new Pool(origin, { headersTimeout: 0, bodyTimeout: 0, connectTimeout: 4 * SECOND });
  return async ({ store, target, id, attempts, depth, request }, signal) => {
    const { namespace } = parseStoreName(store);
    const delivery: Delivery = { target, id, attempt: String(attempts), depth: String(depth) };
    const path = `${DELIVERY_PATH}?${new URLSearchParams(delivery).toString()}`;
    const signer = { key: keys?.("statestore", namespace)[0], namespace };
    const { headers } = signed(signer, { method: "POST", target: path, body: request });
    try {
      const response = await send.call(pool, { method: "POST", path, headers, body: request, signal });
      const { statusCode: status, body } = response;
      return await outcomeOf({ status, headers: response.headers, body }, MAX_RESULT_BYTES);
    } catch (error) {
      return outcomeOfError(error);
    }
  };
}
