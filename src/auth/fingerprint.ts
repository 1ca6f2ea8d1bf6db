import { sha256 } from "../base/data.ts";
import { deriveKey } from "./keys.ts";

/** Stands for the master where internal authentication is off. */
export const NO_MASTER = "none";

/** Tells masters apart in records and reports, and reveals none. */
export function masterFingerprint(master: Buffer | undefined): string {
  return fingerprintOf(master && deriveKey(master, "executor"));
}

/** The same, for a process that is given derived keys only. */
export function fingerprintOf(executorKey: Buffer | undefined): string {
  return executorKey ? sha256(executorKey).slice(0, 16) : NO_MASTER;
}
