/** Derives each service's and each tenant's key from the master key, as Fission does. */

import { hkdfSync } from "node:crypto";

export type Service = "router-internal" | "executor" | "storagesvc" | "statestore" | "fetcher" | "builder";

/** The entry of a tenant's Secret that holds its key for each service. */
export const TENANT_KEY_ENTRIES = {
  fetcher: "fetcherKey",
  builder: "builderKey",
  storagesvc: "storageKey",
} as const;

export type TenantService = keyof typeof TENANT_KEY_ENTRIES;

export const TENANT_SERVICES = Object.keys(TENANT_KEY_ENTRIES) as TenantService[];

/** The entries of the control plane's Secret. */
export const MASTER_ENTRY = "secret";
export const OLD_MASTER_ENTRY = "oldSecret";

/**
 * Returns a service's key, or with `namespace` one tenant's key for it. `master` is neither decoded nor
 * trimmed.
 */
export function deriveKey(master: Buffer, service: Service, namespace?: string, epoch = 0): Buffer {
  const scope = namespace === undefined ? [] : epoch > 0 ? [namespace, epoch] : [namespace];
  const info = ["fission-internal-v1", service, ...scope].join(":");
  return Buffer.from(hkdfSync("sha256", master, Buffer.alloc(0), info, 32));
}

/** Decodes a stored key. Hexadecimal text is decoded, and anything else is taken as raw bytes. */
export function decodeKey(stored: Buffer): Buffer {
  const text = stored.toString("latin1");
  return /^([0-9a-f]{2})+$/i.test(text) ? Buffer.from(text, "hex") : stored;
}

export function encodeKey(key: Buffer): Buffer {
  return Buffer.from(key.toString("hex"));
}
