/** The client with which Cladding's components reach the state store. */

import { Port } from "../api/names.ts";
import { parseStoreName, STORE_PATH, STORE_SERVICE, type StoreClient } from "../api/store-protocol.ts";
import type { Operation } from "../api/store-requests.ts";
import { signed } from "../auth/sign.ts";
import { messageOf } from "../base/errors.ts";
import { httpClient, isSuccess, textOf } from "../base/http-client.ts";
import { HttpError } from "../base/http-server.ts";
import { MIB } from "../base/streams.ts";
import { MINUTE, SECOND, withDeadline } from "../base/time.ts";
import type { KeyedContext } from "./context.ts";
import { flagSetting } from "./env.ts";
import { withQuery } from "../kube/client.ts";

const FREQUENT_OPERATIONS: Operation[] = ["enqueue", "getInvocation", "appendLog", "recordUsage"];

/** Returns `undefined` if the install has no state store. A request for one store is signed with its tenant's key. */
export function storeClient({ addresses, controlPlane, keys }: KeyedContext): StoreClient | undefined {
  if (!flagSetting("CLADDING_STATESTORE", true)) return undefined;
  return async (operation, store, request) => {
    const namespace = store && parseStoreName(store).namespace;
    const signer = { key: keys?.("statestore", namespace)[0], namespace };
    const target = withQuery(STORE_PATH + operation, { store });
    const body = JSON.stringify(request ?? null);
    const timeoutMs = FREQUENT_OPERATIONS.includes(operation) ? 10 * SECOND : 5 * MINUTE;
    const { status, text } = await withDeadline(timeoutMs, undefined, async (signal) => {
      const send = httpClient(
        addresses.service({ namespace: controlPlane, name: STORE_SERVICE }, Port.store),
      );
      const response = await send(signed(signer, { method: "POST", target, body, signal }));
      return { status: response.status, text: await textOf(response, 64 * MIB) };
    }).catch((error: unknown) => {
      const fix = `See "kubectl get pods -n ${controlPlane} -l svc=statestore".`;
      throw new HttpError(503, `The state store does not respond: ${messageOf(error)}. ${fix}`);
    });
    if (!isSuccess({ status })) throw new HttpError(status, text);
    return JSON.parse(text) as never;
  };
}

/** Returns whether the store will never take the request, because it is not valid or its tenant has been purged. */
export function isRefused(error: unknown): boolean {
  return error instanceof HttpError && [400, 410, 413].includes(error.status);
}
