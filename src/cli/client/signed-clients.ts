/** Builds the clients that sign requests to storage and to the router's internal listener. */

import { STORAGE_SERVICE } from "../../api/protocol.ts";
import { deriveKey } from "../../auth/derive.ts";
import { signed, type Signer } from "../../auth/sign.ts";
import { UserError } from "../../base/errors.ts";
import { asProxied } from "./service-proxy.ts";
import type { Connection } from "../framework/context.ts";
import { findControlPlane, connectToService, readMasterKey, tenantSigner } from "./discovery.ts";

/** Returns a client for storage, and the tenant's key to sign its requests with. */
export async function storageOf(connection: Connection) {
  const { kube, namespace } = connection;
  const controlPlane = await findControlPlane(kube, namespace);
  const { send } = await connectToService(
    kube,
    controlPlane,
    STORAGE_SERVICE,
    process.env.FISSION_STORAGESVC_URL,
  );
  return { controlPlane, storage: send, signer: await tenantSigner(connection) };
}

/** Returns a client that signs each request, and sends it to the router's internal listener. */
export async function signedRouter(connection: Connection) {
  const controlPlane = await findControlPlane(connection.kube, connection.namespace);
  const [{ send, isProxied }, signer] = await Promise.all([
    connectToService(
      connection.kube,
      controlPlane,
      "router-internal",
      process.env.FISSION_ROUTER_INTERNAL_URL,
    ),
    routerSigner(connection, controlPlane),
  ]);
  const router = (request: Parameters<typeof signed>[1]) =>
    send(signed(signer, isProxied ? { ...request, target: asProxied(request.target) } : request));
  return { controlPlane, router, isProxied };
}

/** Returns a signer with the master key if the user can read it, and otherwise with the tenant's key. */
async function routerSigner(connection: Connection, controlPlane: string): Promise<Signer> {
  try {
    const master = await readMasterKey(connection.kube, controlPlane);
    return { key: master && deriveKey(master, "router-internal") };
  } catch (error) {
    if (error instanceof UserError) return tenantSigner(connection);
    throw error;
  }
}

export function storageError(status: number, body: string, controlPlane: string): UserError {
  return (
    proxyForbiddenError("storage", status, body, controlPlane) ??
    new UserError(`The storage service rejected the request (HTTP ${status}). ${body}`)
  );
}

/** Returns an error if the rejection came from the API server's proxy, and not from the Service behind it. */
export function proxyForbiddenError(
  what: string,
  status: number,
  body: string,
  controlPlane: string,
): UserError | undefined {
  if (status !== 403 || !body.includes("services/proxy")) return undefined;
  const fix = `kubectl create rolebinding NAME -n ${controlPlane} --role cladding-uploader --user USER`;
  return new UserError(
    `You may not reach ${what} through the API server's proxy. To allow it, an administrator can run "${fix}".`,
  );
}
