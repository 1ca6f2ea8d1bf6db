/** Refuses a user's file by its size, before it is read. */
import { statSync } from "node:fs";
import { UserError } from "./errors.ts";
import { formatBytes } from "./streams.ts";
import { LARGEST_DOWNLOAD } from "../fetcher/limits.ts";

export const SMALLER_ARCHIVE = "Put large files into the environment's image, or on a volume.";

export function requireAtMost(path: string, limit: number, fix: string, shownAs = path): void {
  const { size } = statSync(path);
  if (size > limit)
    throw new UserError(
      `${shownAs} has ${formatBytes(size)}, over the limit of ${formatBytes(limit)}. ${fix}`,
    );
}

export function requireArchiveSize(path: string, shownAs = path): void {
  requireAtMost(path, LARGEST_DOWNLOAD, SMALLER_ARCHIVE, shownAs);
}
