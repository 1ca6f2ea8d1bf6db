/** Key ids: short hashes that identify keys in records and reports without revealing them. */

import { sha256 } from "../base/data.ts";
import { deriveKey } from "./derive.ts";

/** The id that is used when internal authentication is off. */
export const NO_MASTER = "none";

/** Caches master key ids, because one is needed each time a tenant's key is used. */
const cachedIds = new WeakMap<Buffer, string>();

/** Returns a master key's id, which is the id of the executor's key that derives from it. */
export function masterKeyId(master: Buffer | undefined): string {
  if (!master) return NO_MASTER;
  const found = cachedIds.get(master) ?? keyIdOf(deriveKey(master, "executor"));
  cachedIds.set(master, found);
  return found;
}

/** Returns a derived key's id. */
export function keyIdOf(key: Buffer | undefined): string {
  return key ? sha256(key).slice(0, 16) : NO_MASTER;
}
