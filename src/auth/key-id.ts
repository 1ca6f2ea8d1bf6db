import { sha256 } from "../base/data.ts";
import { deriveKey } from "./derive.ts";

/** Stands for the master where internal authentication is off. */
export const NO_MASTER = "none";

/** It is asked for with every use of a tenant's key. */
const known = new WeakMap<Buffer, string>();

/** Tells masters apart in records and reports, and reveals none. */
export function masterKeyId(master: Buffer | undefined): string {
  if (!master) return NO_MASTER;
  const found = known.get(master) ?? keyIdOf(deriveKey(master, "executor"));
  known.set(master, found);
  return found;
}

/** A derived key's id. That of the executor's key is the master's fingerprint. */
export function keyIdOf(key: Buffer | undefined): string {
  return key ? sha256(key).slice(0, 16) : NO_MASTER;
}
