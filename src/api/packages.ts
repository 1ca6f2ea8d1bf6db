/** Reads what builds and the executor record on a Package. */

import { hashObject, sha256 } from "../base/data.ts";
import type { Stored } from "../kube/objects.ts";
import { FunctionVersions, type Package } from "./kinds.ts";
import { Label } from "./names.ts";

/**
 * A cache transform that replaces each literal with its digest, which still shows when the literal changes.
 */
export function transformPackage(pkg: Stored<Package>): Stored<Package> {
  for (const archive of [pkg.spec.source, pkg.spec.deployment]) {
    if (archive?.literal) archive.literal = sha256(archive.literal);
  }
  delete pkg.status?.buildlog;
  return pkg;
}

export function isBuilding({ status }: Package): boolean {
  return status?.buildstatus === "pending" || status?.buildstatus === "running";
}

/**
 * A query parameter in the URL of a built archive. There it survives a restore, and goes when the user sets
 * another URL.
 */
const BUILT_FROM = "builtFrom";

/** Returns the digest of the source and command that the Package's deployment archive was built from. */
export function builtFrom({ spec }: Package): string | undefined {
  return URL.parse(spec.deployment?.url ?? "")?.searchParams.get(BUILT_FROM) ?? undefined;
}

export function markBuilt(url: string, inputs: string): string {
  return `${url}&${BUILT_FROM}=${inputs}`;
}

/** Returns whether Fission's buildermgr or CLI wrote the status last. Neither records a generation. */
export function isFissionStatus({ status }: Package): boolean {
  return Boolean(status?.buildstatus) && status?.observedGeneration === undefined;
}

/** Returns the name of the Package in which the executor keeps a Function's last loaded code. */
export function lastLoadedName(fn: string): string {
  return shortened(`last-loaded-${fn}`);
}

/** Returns the name of the Package that holds a FunctionVersion's code. */
export function versionPackageName(version: string): string {
  return shortened(`${version}-pkg`);
}

function shortened(name: string): string {
  return name.length <= 63 ? name : `${name.slice(0, 54)}-${hashObject(name).slice(0, 8)}`;
}

/**
 * Returns whether a Package is a last-loaded copy. The name must match too, because a user's copy of it keeps
 * the label.
 */
export function isLastLoaded({ metadata }: Pick<Package, "metadata">): boolean {
  const fn = metadata?.labels?.[Label.lastLoadedOf];
  return fn !== undefined && metadata?.name === lastLoadedName(fn);
}

/**
 * Returns the FunctionVersion whose code a Package holds, if any. Fission's CLI sets only an owner reference, and
 * a restore keeps only the label.
 */
export function versionOfPackage({ metadata }: Pick<Package, "metadata">): string | undefined {
  const owner = metadata?.ownerReferences?.find(({ kind }) => kind === FunctionVersions.kind);
  const version = metadata?.labels?.[Label.functionVersion] ?? owner?.name;
  return version !== undefined && metadata?.name === versionPackageName(version) ? version : undefined;
}

/** Returns whether a Package is a copy that Cladding keeps: of the last loaded code, or of a version's. */
export function isCopy(pkg: Pick<Package, "metadata">): boolean {
  return isLastLoaded(pkg) || versionOfPackage(pkg) !== undefined;
}
