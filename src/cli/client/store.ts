/** The client with which `clad` reaches the state store, through the router's internal listener. */

import { STORE_PATH, type Responses } from "../../api/store-protocol.ts";
import type { Operation, RequestOf } from "../../api/store-requests.ts";
import { UserError } from "../../base/errors.ts";
import { requestJson } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { MINUTE } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import type { Connection } from "../framework/context.ts";
import { proxyForbiddenError, signedRouter } from "./signed-clients.ts";
import { withStatusErrors } from "./status-errors.ts";

/** The install has no state store. */
export class NoStoreError extends UserError {}

/** A namespace's current tenant, any store by its name, or with neither, all stores. */
export interface StoreScope {
  tenant?: string;
  store?: string;
}

export type StoreAccess = <O extends Operation>(
  operation: O,
  request: RequestOf<O>,
  scope?: StoreScope,
) => Promise<Responses[O]>;

/** By default, a request is for the store of the connection's namespace. */
export async function connectToStore(connection: Connection): Promise<StoreAccess> {
  const { router, controlPlane } = await signedRouter(connection);
  const errorFor = (status: number, body: string) =>
    proxyForbiddenError("the router", status, body, controlPlane) ??
    new (status === 501 ? NoStoreError : UserError)(body);
  return (operation, request, scope = { tenant: connection.namespace }) => {
    const body = JSON.stringify(request);
    const send = withStatusErrors(
      ({ target, signal }) => router({ method: "POST", target, body, signal }),
      errorFor,
    );
    return requestJson(
      send,
      { target: withQuery(STORE_PATH + operation, { ...scope }) },
      { timeoutMs: 5 * MINUTE, maxBytes: 64 * MIB },
    );
  };
}
