/** Rejects an archive that is larger than a function pod would download. */

import { requireAtMost } from "../../base/file-size.ts";
import { MAX_DOWNLOAD_BYTES } from "../../fetcher/limits.ts";

export const LARGE_FILES_HINT = "Put large files into the environment's image, or on a volume.";

export function requireArchiveSize(path: string, shownAs = path): void {
  requireAtMost(path, MAX_DOWNLOAD_BYTES, LARGE_FILES_HINT, shownAs);
}
