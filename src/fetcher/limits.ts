/** What a zip and an image may bring into a pod. */
import { GIB } from "../base/streams.ts";

export interface Limits {
  bytes: number;
  entries: number;
}

export const LARGEST_DOWNLOAD = 2 * GIB;
export const UNPACKED: Limits = { bytes: 4 * GIB, entries: 500_000 };

/** The runtime may run as another user than we do, so only the executable bit is the archive's to decide. */
export function sharedMode(mode: number): number {
  return mode & 0o111 ? 0o755 : 0o644;
}
