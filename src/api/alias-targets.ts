/** Reads which versions a FunctionAlias selects, and each one's share of the requests. */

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

function aliasTargets(
  version?: string,
  secondaryVersion?: string,
  weight?: number,
): AliasTargets | undefined {
  if (!version) return undefined;
  const isSplit = secondaryVersion && secondaryVersion !== version && weight !== undefined;
  return isSplit ? { version, secondaryVersion, weight } : { version };
}
