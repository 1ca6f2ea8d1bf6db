import { hashObject, sha256 } from "../base/data.ts";
import type { Stored } from "../kube/objects.ts";
import type { Package } from "./kinds.ts";
import { Label } from "./names.ts";

/** For caches: each literal shrinks to its digest, which still shows that there is one and when it changes. */
export function transformPackage(pkg: Stored<Package>): Stored<Package> {
  for (const archive of [pkg.spec.source, pkg.spec.deployment]) {
    if (archive?.literal) archive.literal = sha256(archive.literal);
  }
  delete pkg.status?.buildlog;
  return pkg;
}

/** A parameter in the URL of an archive that we built. There it outlives a restore, and goes if the user gives another. */
const BUILT_FROM = "builtFrom";

/** The digest of the source and command that the Package's deployment was built from, if it was. */
export function builtFrom({ spec }: Package): string | undefined {
  return URL.parse(spec.deployment?.url ?? "")?.searchParams.get(BUILT_FROM) ?? undefined;
}

export function markBuilt(url: string, inputs: string): string {
  return `${url}&${BUILT_FROM}=${inputs}`;
}

/** Whether the status was last written by Fission's buildermgr or its CLI, which record no generation. */
export function isFissionStatus({ status }: Package): boolean {
  return Boolean(status?.buildstatus) && status?.observedGeneration === undefined;
}

/** Of the Package in which the executor keeps the code that last loaded for a Function. */
export function lastLoadedName(fn: string): string {
  const name = `last-loaded-${fn}`;
  return name.length <= 63 ? name : `${name.slice(0, 54)}-${hashObject(name).slice(0, 8)}`;
}

/** The label alone is not enough: a user who saves the copy under another name keeps it. */
export function isLastLoaded({ metadata }: Pick<Package, "metadata">): boolean {
  const fn = metadata?.labels?.[Label.lastLoadedOf];
  return fn !== undefined && metadata?.name === lastLoadedName(fn);
}
