/**
 * Identifies the code in a Package. The executor tells a fetcher which code it expects, because the Package may
 * change before the fetcher reads it, and the pod would then run other code than its revision says.
 */

import { hashObject } from "../base/data.ts";
import type { Archive } from "./kinds.ts";

/** The reason with which a fetcher refuses a Package that holds other code. */
export const PACKAGE_CHANGED = "PackageChanged";

/** On the pod template of a `newdeploy` function: the digest that its fetcher expects. */
export const ARCHIVE_DIGEST = "cladding.dev/archive-digest";

/** Takes an archive from a cache, whose `literal` `transformPackage` has replaced by its SHA-256. */
export function archiveDigestOf({ oci, literal, url, checksum }: Archive = {}): string {
  return hashObject([oci ?? (literal || [url ?? "", checksum?.sum ?? ""])]);
}
