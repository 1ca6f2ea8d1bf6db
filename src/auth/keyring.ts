/** Gives a process its current keys, from the mounted master key or from a tenant's mounted Secret. */

import { join } from "node:path";
import { getOrCreate } from "../base/data.ts";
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

/**
 * A list of keys. Sign with the first, and accept any. With `acceptsUnsigned`, also accept unsigned requests.
 */
export type Keys = [current: Buffer, ...others: Buffer[]] & { acceptsUnsigned?: boolean };

/** Returns the keys for a service, or for one tenant's use of it. */
export type MasterKeyring = (service: Service, namespace?: string) => Keys;

export type TenantKeyring = (service: TenantService) => Keys;

export interface KeyringOptions {
  /**
   * Returns a tenant's accepted epochs under the master key with this id. The first is the one to sign with.
   */
  epochsOf?: (tenant: string, master: string) => [number, ...number[]];
  /** Returns the string that a tenant's keys derive from. Default: its name. */
  scopeOf?: (tenant: string) => string;
  /** Unsigned requests are accepted until this time, in milliseconds since 1970. */
  unsignedUntil?: number;
}

/**
 * Reads the master key from a mounted Secret. It throws if the key is missing, so that no process starts
 * without it.
 */
export function masterKeyring(dir: string, options?: KeyringOptions): MasterKeyring {
  return keyringOf(mountedKeys(dir, MASTER_ENTRY, OLD_MASTER_ENTRY), options);
}

/** A caller can name any tenant before its signature is checked, so the cache needs a limit. */
const MAX_CACHED_KEYS = 2000;

export function keyringOf(
  masters: () => Keys,
  { epochsOf = () => [0], scopeOf = (tenant) => tenant, unsignedUntil = 0 }: KeyringOptions = {},
): MasterKeyring {
  // Deriving a key takes longer than signing a request with it.
  const caches = new WeakMap<Buffer, { id: string; derived: Map<string, Buffer> }>();
  return (service, tenant) => {
    const scope = tenant && scopeOf(tenant);
    const keys = masters().flatMap((master) => {
      const { id, derived } = getOrCreate(caches, master, () => ({
        id: masterKeyId(master),
        derived: new Map<string, Buffer>(),
      }));
      if (derived.size > MAX_CACHED_KEYS) derived.clear();
      return (tenant === undefined ? [0] : epochsOf(tenant, id)).map((epoch) =>
        getOrCreate(derived, [service, epoch, scope ?? []].flat().join(), () =>
          deriveKey(master, service, scope, epoch),
        ),
      );
    }) as Keys;
    return Date.now() < unsignedUntil ? Object.assign(keys, { acceptsUnsigned: true }) : keys;
  };
}

/** Reads one tenant's keys from a mounted Secret. It throws if one is missing. */
export function tenantKeyring(dir: string): TenantKeyring {
  const read = (entry: string) => mountedKeys(dir, entry, otherEntry(entry));
  const stored = {
    fetcher: read(TENANT_KEY_ENTRIES.fetcher),
    builder: read(TENANT_KEY_ENTRIES.builder),
    storagesvc: read(TENANT_KEY_ENTRIES.storagesvc),
  };
  return (service) => stored[service]().map(decodeKey) as Keys;
}

/** Derives the keys that a tenant's Secret should hold: the one to sign with, and at most one more. */
export function tenantKeyringFromMaster(keys: MasterKeyring, tenant: string): TenantKeyring {
  return (service) => keys(service, tenant).slice(0, 2) as Keys;
}

/**
 * Returns the `data` of a tenant's Secret. An entry that ends in `Old` holds the second key, which may be the
 * next one.
 */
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

/** Returns whether an entry's name is one that `tenantEntries` can produce. */
export function isTenantEntry(entry: string): boolean {
  return Object.values(TENANT_KEY_ENTRIES).some((name) => entry.startsWith(name));
}

/**
 * Returns the entry that is named after a builder key. A builder reads its key at each start, and this entry
 * never changes.
 */
export function builderEntry(key: Buffer): string {
  return `${TENANT_KEY_ENTRIES.builder}.${keyIdOf(key)}`;
}

/**
 * Returns the key ids that a fetcher reports: those that it verifies with, and then those that it signs with.
 */
export function fetcherKeyIds(keys: TenantKeyring): string[] {
  return [...keys("fetcher"), ...keys("storagesvc")].map(keyIdOf);
}

/** Returns the key ids that a component reports. Without `tenant`, they are the master key ids. */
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
    // A rotation swaps the two files. If it happened between the reads, both would hold the same key, so read
    // again.
    if (!current.equals(again)) return read();
    return second ? [current, second] : [current];
  };
  return watchMountedSecret(
    read,
    `Internal authentication is on, but ${join(dir, entry)} is missing or empty. ` +
      `Give Secret fission-internal-auth the entry "${entry}".`,
  );
}
