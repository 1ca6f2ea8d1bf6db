/**
 * Decides, from the versions of one Function, which version it runs, which one a rollback returns to, and which
 * one serves if an update fails.
 *
 * A rollback publishes nothing. It marks every version that is newer than its target as rolled back, so the
 * unmarked versions are always the path that has led to the present one.
 */

import type { Stored } from "../../kube/objects.ts";
import type { Fn, FunctionVersion } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { contentOfVersion, isSameContent, unversionedFieldsOf, type Content } from "./content.ts";

export type Version = Stored<FunctionVersion>;

export function newestFirst(versions: Version[]): Version[] {
  return versions.toSorted((a, b) => b.spec.sequence - a.spec.sequence);
}

export function isRolledBack({ metadata }: Version): boolean {
  return metadata.annotations?.[Annotation.rolledBack] === "true";
}

/** Returns whether the version's code has loaded. It is `undefined` if no pod has tried. */
export function hasLoaded({ metadata }: Version): boolean | undefined {
  const loaded = metadata.annotations?.[Annotation.loaded];
  return loaded === undefined ? undefined : loaded === "true";
}

/**
 * Returns the version that the Function runs, if it has one. That is the newest unmarked version, or a later one
 * that has been deployed again after a rollback. A return to the content of an older version is a new version.
 */
export function liveVersion(versions: Version[], content: Content | undefined): Version | undefined {
  const sorted = newestFirst(versions);
  const head = sorted.find((version) => !isRolledBack(version));
  const candidates = head ? [head, ...sorted.slice(0, sorted.indexOf(head))] : sorted;
  return content && candidates.find((version) => isSameContent(contentOfVersion(version), content));
}

/** Returns the version that a rollback returns to. `live` is the result of `liveVersion`. */
export function rollbackTarget(versions: Version[], live: Version | undefined): Version | undefined {
  const isEarlier = (version: Version) =>
    !live ||
    (version.spec.sequence < live.spec.sequence &&
      !isSameContent(contentOfVersion(version), contentOfVersion(live)));
  return newestFirst(versions).find(
    (version) => !isRolledBack(version) && hasLoaded(version) !== false && isEarlier(version),
  );
}

/** Returns the version whose code serves while the Function's own code cannot run. */
export function fallbackVersion(versions: Version[]): Version | undefined {
  return newestFirst(versions).find((version) => hasLoaded(version) && !isRolledBack(version));
}

/**
 * Returns the Function's spec after a rollback. It names the Function's present Package, into which the caller
 * writes the spec of the version's Package. `resourceversion` must stay, because it identifies unpinned code.
 */
export function specAfterRollback({ spec }: Fn, { spec: { snapshot } }: Version): Fn["spec"] {
  const { resourceversion } = snapshot.package.packageref ?? {};
  const packageref = spec.package.packageref && { ...spec.package.packageref, resourceversion };
  return { ...snapshot, ...unversionedFieldsOf(spec), package: { ...snapshot.package, packageref } };
}
