/** Resolves an alias's spec to versions, and computes its history and its `EnvDrift` condition. It is pure. */

import { isVersionName } from "../../api/function-target.ts";
import type { Environment, FunctionAlias, FunctionVersion } from "../../api/kinds.ts";
import type { AliasTargets } from "../../api/protocol.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import { unresolved, type Resolution } from "../function/resolve.ts";

export type History = NonNullable<NonNullable<FunctionAlias["status"]>["history"]>;

export const MAX_HISTORY = 10;

/** Returns the targets that the spec asks for. `versions` are those of the alias's Function. */
export function resolveAlias(
  alias: FunctionAlias,
  versions: Stored<FunctionVersion>[],
): Resolution<AliasTargets> {
  const { functionName, packageDigest, secondaryVersion, weight } = alias.spec;
  const list = `Run "clad fn versions -n ${namespaceOf(alias)} --name ${functionName}" to list its versions.`;
  const missing = [alias.spec.version, secondaryVersion].find(
    (name) => name && !versions.some(({ metadata }) => metadata.name === name),
  );
  if (missing)
    return unresolved(
      stalled("VersionNotFound", `Function "${functionName}" has no version "${missing}". ${list}`),
    );

  const version =
    alias.spec.version ||
    versions
      .filter(({ spec }) => spec.packageDigest === packageDigest)
      .sort((a, b) => b.spec.sequence - a.spec.sequence)[0]?.metadata.name;
  if (!version) {
    const message = `No version of function "${functionName}" has the digest ${packageDigest ?? ""}. ${list}`;
    return unresolved(stalled("DigestUnmatched", message));
  }
  // A digest can select the secondary version.
  const isSplit = secondaryVersion && secondaryVersion !== version && weight !== undefined;
  return { ok: true, value: isSplit ? { version, secondaryVersion, weight } : { version } };
}

/** Returns the targets in the status, unless they are from a time when the alias named another Function. */
export function currentTargets({ spec, status }: FunctionAlias): AliasTargets | undefined {
  const { resolvedVersion: version, resolvedSecondaryVersion: secondaryVersion } = status ?? {};
  if (!version || !isVersionName(spec.functionName, version)) return undefined;
  return secondaryVersion ? { version, secondaryVersion, weight: status?.resolvedWeight } : { version };
}

export function isSameTargets(a: Partial<AliasTargets> | undefined, b: AliasTargets): boolean {
  return a?.version === b.version && a.secondaryVersion === b.secondaryVersion && a.weight === b.weight;
}

/** Returns the percentage of requests by version, for the versions that get any. */
export function sharesOf(targets: AliasTargets | undefined): Map<string, number> {
  const { version = "", secondaryVersion = "", weight = 100 } = targets ?? {};
  const shares: [string, number][] = [
    [version, weight],
    [secondaryVersion, 100 - weight],
  ];
  return new Map(shares.filter(([name, share]) => name && share > 0));
}

export function describeTargets(targets: AliasTargets): string {
  const shares = [...sharesOf(targets)];
  return shares.map(([name, share]) => (shares.length > 1 ? `${name} (${share}%)` : name)).join(" and ");
}

/** Returns `EnvDrift`, or `undefined` if the version does not record its Environment's generation. */
export function envDriftCondition(
  { metadata, spec }: Stored<FunctionVersion>,
  env: Stored<Environment> | undefined,
): ConditionState | undefined {
  if (!env || !spec.envObservedGeneration) return undefined;
  const subject = `Environment "${env.metadata.name}"`;
  if (env.metadata.generation === spec.envObservedGeneration)
    return stalled("EnvCurrent", `${subject} has not changed since ${metadata.name} was published.`);
  const [before, now] = [spec.envRuntimeImage, env.spec.runtime.image];
  const image = before && before !== now ? ` Its image was ${before}, and is now ${now ?? ""}.` : "";
  return ready(
    "EnvGenerationDrift",
    `${subject} had generation ${spec.envObservedGeneration} when ${metadata.name} was published, and has ${env.metadata.generation ?? 0} now. The version runs in the Environment as it is now.${image}`,
  );
}
