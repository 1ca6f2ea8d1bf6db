/** Defines the size limits and file modes that apply when a zip or an OCI image is unpacked. */

import { GIB } from "../base/streams.ts";

export interface UnpackLimits {
  bytes: number;
  entries: number;
}

export const MAX_DOWNLOAD_BYTES = 2 * GIB;
export const UNPACK_LIMITS: UnpackLimits = { bytes: 4 * GIB, entries: 500_000 };

/** The file type bits in the mode of a zip entry. */
export const FILE_TYPE_MASK = 0o170000;
export const REGULAR_FILE = 0o100000;
export const SYMBOLIC_LINK = 0o120000;

export const MAX_PATH_LENGTH = 4096;

/** Returns how many entries a file counts as. Names are kept in memory, so a long name counts as several. */
export function entryWeight(name: string, linkTarget: string): number {
  return 1 + Math.floor((name.length + linkTarget.length) / 256);
}

/**
 * Returns a mode that every user can read, since the runtime may run as another user. Only the executable bit
 * is kept.
 */
export function readableMode(mode: number): number {
  return mode & 0o111 ? 0o755 : 0o644;
}
