/** What a zip and an image may bring into a pod. */
import { GIB } from "../base/streams.ts";

export interface Limits {
  bytes: number;
  entries: number;
}

export const LARGEST_DOWNLOAD = 2 * GIB;
export const UNPACKED: Limits = { bytes: 4 * GIB, entries: 500_000 };

/** The kinds of file in a zip entry's mode. */
export const FILE_TYPE_MASK = 0o170000;
export const REGULAR_FILE = 0o100000;
export const SYMBOLIC_LINK = 0o120000;

export const LONGEST_PATH = 4096;

/** Names are held in memory, so an entry with long ones counts as several. */
export function entriesFor(name: string, linkTarget: string): number {
  return 1 + Math.floor((name.length + linkTarget.length) / 256);
}

/** The runtime may run as another user than we do, so only the executable bit is the archive's to decide. */
export function sharedMode(mode: number): number {
  return mode & 0o111 ? 0o755 : 0o644;
}
