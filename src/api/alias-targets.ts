/** Reads which versions a FunctionAlias selects, and each one's share of the requests. */

import { keyOf, namespaceOf } from "../kube/objects.ts";
import { qualifiedName, type FunctionTarget } from "./function-target.ts";
import type { FunctionAlias } from "./kinds.ts";
import type { AliasTargets } from "./protocol.ts";

/** Canary controller to router: takes a FunctionAlias's `Ref`, and returns the `CanaryStats` of its versions. */
export const ALIAS_STATS_PATH = "/cladding/v1/alias-stats";

/** Returns the versions that the alias has moved to, or `undefined` before the executor has resolved it. */
export function targetsInStatus({ status }: FunctionAlias): AliasTargets | undefined {
  return aliasTargets(status?.resolvedVersion, status?.resolvedSecondaryVersion, status?.resolvedWeight);
}

/** Returns the versions that the spec names, or `undefined` if it names a digest. */
export function targetsInSpec({ spec }: FunctionAlias): AliasTargets | undefined {
  return aliasTargets(spec.version, spec.secondaryVersion, spec.weight);
}

/** Returns the percentage of the requests that each version gets, by version name. */
export function sharesOf({ version, secondaryVersion, weight = 100 }: AliasTargets): Record<string, number> {
  return secondaryVersion ? { [version]: weight, [secondaryVersion]: 100 - weight } : { [version]: 100 };
}

/** Returns the names of the versions in an alias's spec, and of those in its status, which routers still use. */
export function versionNamesIn({ spec, status }: FunctionAlias): string[] {
  const names = [
    spec.version,
    spec.secondaryVersion,
    status?.resolvedVersion,
    status?.resolvedSecondaryVersion,
  ];
  return names.flatMap((name) => name || []);
}

/** Returns the alias's Function, or a version or an alias of that Function. */
export function targetOfAlias(alias: FunctionAlias, qualifier?: string): FunctionTarget {
  return { namespace: namespaceOf(alias), name: qualifiedName(alias.spec.functionName, qualifier) };
}

/**
 * Returns the index keys of an alias's Function, of the versions that it names, and of the one that it has left last.
 * An event of one version then concerns only its own aliases, however many the Function has.
 */
export function aliasIndexKeys(alias: FunctionAlias): string[] {
  const qualifiers = new Set([undefined, ...versionNamesIn(alias), alias.status?.history?.at(-1)?.version]);
  return [...qualifiers].map((qualifier) => keyOf(targetOfAlias(alias, qualifier)));
}

function aliasTargets(
  version?: string,
  secondaryVersion?: string,
  weight?: number,
): AliasTargets | undefined {
  if (!version) return undefined;
  const isSplit = secondaryVersion && secondaryVersion !== version && weight !== undefined;
  return isSplit ? { version, secondaryVersion, weight } : { version };
}
