import { sha256 } from "../base/data.ts";
import type { Stored } from "../kube/objects.ts";
import type { Package } from "./kinds.ts";

/** For caches: each literal shrinks to its digest, which still shows that there is one and when it changes. */
export function trimPackage(pkg: Stored<Package>): Stored<Package> {
  for (const archive of [pkg.spec.source, pkg.spec.deployment]) {
    if (archive?.literal) archive.literal = sha256(archive.literal);
  }
  delete pkg.status?.buildlog;
  return pkg;
}
