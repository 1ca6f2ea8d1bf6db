/** Rejects an archive that is larger than a function pod would download. */

import { requireAtMost } from "../../base/file-size.ts";
import { LARGEST_DOWNLOAD } from "../../fetcher/limits.ts";

export const LARGE_FILES_HINT = "Put large files into the environment's image, or on a volume.";

export function requireArchiveSize(path: string, shownAs = path): void {
  requireAtMost(path, LARGEST_DOWNLOAD, LARGE_FILES_HINT, shownAs);
}
