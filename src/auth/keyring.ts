import { join } from "node:path";
import {
  decodeKey,
  deriveKey,
  MASTER_ENTRY,
  OLD_MASTER_ENTRY,
  TENANT_KEY_ENTRIES,
  type Service,
  type TenantService,
} from "./keys.ts";
import { followMounted, readNonEmpty } from "./mounted.ts";

/** Sign with the first; accept any. */
export type Keys = [current: Buffer, ...previous: Buffer[]];

/** Gives the keys for a service, or for one tenant's use of it. */
export type MasterKeyring = (service: Service, namespace?: string) => Keys;

export type TenantKeyring = (service: TenantService) => Keys;

/** Reads the master from a mounted Secret. Throws if it is not there, so that no process starts without it. */
export function masterKeyring(dir: string): MasterKeyring {
  const masters = mountedKeys(dir, MASTER_ENTRY, OLD_MASTER_ENTRY);
  return (service, namespace) => masters().map((master) => deriveKey(master, service, namespace)) as Keys;
}

/** Reads one tenant's keys from a mounted Secret. Throws if one is not there. */
export function tenantKeyring(dir: string): TenantKeyring {
  const read = (entry: string) => mountedKeys(dir, entry, `${entry}Old`);
  const stored = {
    fetcher: read(TENANT_KEY_ENTRIES.fetcher),
    builder: read(TENANT_KEY_ENTRIES.builder),
    storagesvc: read(TENANT_KEY_ENTRIES.storagesvc),
  };
  return (service) => stored[service]().map(decodeKey) as Keys;
}

function mountedKeys(dir: string, entry: string, previousEntry: string): () => Keys {
  const read = (): Keys | undefined => {
    const [current, previous] = [entry, previousEntry].map((name) => readNonEmpty(join(dir, name)));
    return current && (previous ? [current, previous] : [current]);
  };
  return followMounted(
    read,
    `Internal authentication is on, but ${join(dir, entry)} is missing or empty. ` +
      `Give Secret fission-internal-auth the entry "${entry}".`,
  );
}
