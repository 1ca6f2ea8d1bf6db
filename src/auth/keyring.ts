import { join } from "node:path";
import { keyIdOf, masterKeyId } from "./key-id.ts";
import {
  decodeKey,
  deriveKey,
  encodeKey,
  MASTER_ENTRY,
  OLD_MASTER_ENTRY,
  TENANT_KEY_ENTRIES,
  TENANT_SERVICES,
  type Service,
  type TenantService,
} from "./derive.ts";
import { watchMountedSecret, readNonEmpty } from "./secret-files.ts";

/** Sign with the first; accept any. With `acceptsUnsigned`, a request that has no signature at all passes too. */
export type Keys = [current: Buffer, ...others: Buffer[]] & { acceptsUnsigned?: boolean };

/** Gives the keys for a service, or for one tenant's use of it. */
export type MasterKeyring = (service: Service, namespace?: string) => Keys;

export type TenantKeyring = (service: TenantService) => Keys;

export interface KeyringOptions {
  /** A tenant's epochs under the master of this fingerprint, with the one to sign with first. */
  epochsOf?: (tenant: string, master: string) => [number, ...number[]];
  /** What a tenant's keys derive from, if not its name alone. */
  scopeOf?: (tenant: string) => string;
  /** Until this time, in milliseconds since 1970, a request with no signature passes. */
  unsignedUntil?: number;
}

/** Reads the master from a mounted Secret. Throws if it is not there, so that no process starts without it. */
export function masterKeyring(dir: string, options?: KeyringOptions): MasterKeyring {
  return keyringOf(mountedKeys(dir, MASTER_ENTRY, OLD_MASTER_ENTRY), options);
}

export function keyringOf(
  masters: () => Keys,
  { epochsOf = () => [0], scopeOf = (tenant) => tenant, unsignedUntil = 0 }: KeyringOptions = {},
): MasterKeyring {
  return (service, tenant) => {
    const keys = masters().flatMap((master) =>
      (tenant === undefined ? [0] : epochsOf(tenant, masterKeyId(master))).map((epoch) =>
        deriveKey(master, service, tenant && scopeOf(tenant), epoch),
      ),
    ) as Keys;
    return Date.now() < unsignedUntil ? Object.assign(keys, { acceptsUnsigned: true }) : keys;
  };
}

/** Reads one tenant's keys from a mounted Secret. Throws if one is not there. */
export function tenantKeyring(dir: string): TenantKeyring {
  const read = (entry: string) => mountedKeys(dir, entry, otherEntry(entry));
  const stored = {
    fetcher: read(TENANT_KEY_ENTRIES.fetcher),
    builder: read(TENANT_KEY_ENTRIES.builder),
    storagesvc: read(TENANT_KEY_ENTRIES.storagesvc),
  };
  return (service) => stored[service]().map(decodeKey) as Keys;
}

/** What a tenant's Secret has room for: the key to sign with, and one more. */
export function tenantKeyringFromMaster(keys: MasterKeyring, tenant: string): TenantKeyring {
  return (service) => keys(service, tenant).slice(0, 2) as Keys;
}

/** The `data` of a tenant's Secret. The entry that ends in `Old` is the other key, which may also be the next. */
export function tenantEntries(keys: TenantKeyring): Record<string, string> {
  const entries = TENANT_SERVICES.flatMap((service) => {
    const entry = TENANT_KEY_ENTRIES[service];
    return keys(service).map((key, i) => [i === 0 ? entry : otherEntry(entry), key] as const);
  });
  return Object.fromEntries(
    [...entries, ...keys("builder").map((key) => [builderEntry(key), key] as const)].map(([entry, key]) => [
      entry,
      encodeKey(key).toString("base64"),
    ]),
  );
}

/** Whether an entry of a tenant's Secret is one that `tenantEntries` makes, for some keys or other. */
export function isTenantEntry(entry: string): boolean {
  return Object.values(TENANT_KEY_ENTRIES).some((name) => entry.startsWith(name));
}

/** A builder reads its key whenever it starts. From an entry that is named after the key, it cannot get another. */
export function builderEntry(key: Buffer): string {
  return `${TENANT_KEY_ENTRIES.builder}.${keyIdOf(key)}`;
}

/** What a fetcher reports: the keys that it verifies with, and then those that it signs with. */
export function fetcherKeyIds(keys: TenantKeyring): string[] {
  return [...keys("fetcher"), ...keys("storagesvc")].map(keyIdOf);
}

/** What a component reports. Without `tenant`, these are the fingerprints of the masters. */
export function componentKeyIds(keys: MasterKeyring, tenant?: string): string[] {
  return (tenant === undefined ? keys("executor") : keys("fetcher", tenant)).map(keyIdOf);
}

function otherEntry(entry: string): string {
  return `${entry}Old`;
}

function mountedKeys(dir: string, entry: string, other: string): () => Keys {
  const read = (): Keys | undefined => {
    const [current, second, again] = [entry, other, entry].map((name) => readNonEmpty(join(dir, name)));
    if (!current || !again) return undefined;
    // A rotation swaps the two. Read half before and half after, they would be the same key twice.
    if (!current.equals(again)) return read();
    return second ? [current, second] : [current];
  };
  return watchMountedSecret(
    read,
    `Internal authentication is on, but ${join(dir, entry)} is missing or empty. ` +
      `Give Secret fission-internal-auth the entry "${entry}".`,
  );
}
