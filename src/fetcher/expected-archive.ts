/** Checks that a Package still holds the code that the executor has asked for. */

import { archiveDigestOf, PACKAGE_CHANGED } from "../api/archive-digest.ts";
import type { Archive } from "../api/kinds.ts";
import { sha256 } from "../base/data.ts";
import { FetcherError } from "./errors.ts";

/** Without `digest`, any archive is accepted. */
export function requireExpectedArchive(name: string, archive: Archive, digest: string | undefined): void {
  if (
    !digest ||
    digest === archiveDigestOf({ ...archive, literal: archive.literal && sha256(archive.literal) })
  )
    return;
  throw new FetcherError(409, PACKAGE_CHANGED, `Package ${name} has changed since this load was requested.`);
}
