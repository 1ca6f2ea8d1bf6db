/**
 * Forwards requests from `clad` to the state store, which only Cladding's components can reach. A tenant's members
 * get their own store and no other.
 */

import type { IncomingMessage } from "node:http";
import {
  ADMIN_OPERATIONS,
  MEMBER_OPERATIONS,
  STORE_PATH,
  storeNameOf,
  type StoreClient,
} from "../../api/store-protocol.ts";
import { notServed } from "../../api/conditions.ts";
import { isDnsLabel } from "../../api/names.ts";
import { parseJson } from "../../base/data.ts";
import { HttpError, splitTarget } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import { deadLetterEndpoints } from "../fission/dead-letters.ts";
import { FAILURES } from "../server/failures.ts";

/** Reads a request's body and checks its signature. `tenant` is absent if an administrator's key has signed it. */
export type Verifier = (
  request: IncomingMessage,
  maxBytes: number,
) => Promise<{ body: Buffer; tenant?: string }>;

type Endpoint = [path: string, handler: (request: IncomingMessage) => Promise<unknown>];

/** `?tenant=` selects a namespace's current tenant. With `?store=`, an administrator can select any store. */
export function storeEndpoints(
  client: StoreClient | undefined,
  tenants: TenantSet,
  verify: Verifier,
): Endpoint[] {
  const currentStore = (namespace: string) => {
    if (!isDnsLabel(namespace)) throw new HttpError(400, `"${namespace}" is not the name of a namespace.`);
    return storeNameOf(namespace, tenants.identities.of(namespace));
  };
  const authenticate = async (request: IncomingMessage) => {
    const { body, tenant } = await verify(request, 16 * MIB);
    if (!client) throw new HttpError(501, FAILURES.async_disabled[2]);
    // A key stays valid after its tenant is offboarded.
    if (tenant && !tenants.serves(tenant)) throw new HttpError(403, notServed(tenant).message);
    return {
      client,
      tenant,
      currentStore,
      body: parseJson(body),
      query: new URLSearchParams(splitTarget(request.url).query),
    };
  };
  const operations = [...MEMBER_OPERATIONS, ...ADMIN_OPERATIONS].map((operation): Endpoint => [
    STORE_PATH + operation,
    async (request) => {
      const { client, tenant, body, query } = await authenticate(request);
      if (tenant && !MEMBER_OPERATIONS.includes(operation))
        throw new HttpError(403, "Only an administrator may do this.");
      const namespace = tenant ?? query.get("tenant");
      return client(
        operation,
        namespace ? currentStore(namespace) : (query.get("store") ?? undefined),
        body as never,
      );
    },
  ]);
  return [...operations, ...deadLetterEndpoints(authenticate)];
}
