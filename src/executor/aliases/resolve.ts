/** Resolves an alias's spec to versions, and computes its history and its `EnvDrift` condition. */

import { sharesOf, targetsInSpec, targetsInStatus } from "../../api/alias-targets.ts";
import { isVersionName, qualifiedName } from "../../api/function-target.ts";
import type { Environment, FunctionAlias, FunctionVersion } from "../../api/kinds.ts";
import type { AliasTargets } from "../../api/protocol.ts";
import { ready, stalled, timestamp, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import { unresolved, type Resolution } from "../function/resolve.ts";

export type History = NonNullable<NonNullable<FunctionAlias["status"]>["history"]>;

export const MAX_HISTORY = 10;

/** Returns the targets that the spec asks for. `versions` are those of the alias's Function. */
export function resolveAlias(
  alias: FunctionAlias,
  versions: Stored<FunctionVersion>[],
): Resolution<AliasTargets> {
  const { functionName, packageDigest, secondaryVersion } = alias.spec;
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
  return { ok: true, value: targetsInSpec({ spec: { ...alias.spec, version } }) ?? { version } };
}

/** Returns the targets in the status, unless they are from a time when the alias named another Function. */
export function currentTargets(alias: FunctionAlias): AliasTargets | undefined {
  const targets = targetsInStatus(alias);
  return targets && isVersionName(alias.spec.functionName, targets.version) ? targets : undefined;
}

/** Returns the status fields that move the alias to `to`. `left` is the version that is its primary one until then. */
export function movedFields(
  alias: FunctionAlias,
  to: AliasTargets,
  history: History,
  left: FunctionVersion | undefined,
): FunctionAlias["status"] {
  const version = currentTargets(alias)?.version ?? to.version;
  const entry = { version, packageDigest: left?.spec.packageDigest, switchedAt: timestamp(new Date()) };
  // In a merge patch, `null` removes a field.
  const removed = null as never;
  return {
    resolvedVersion: to.version,
    resolvedSecondaryVersion: to.secondaryVersion ?? removed,
    resolvedWeight: to.weight ?? removed,
    history: version === to.version ? history : [...history, entry].slice(-MAX_HISTORY),
  };
}

export function isSameTargets(a: Partial<AliasTargets> | undefined, b: AliasTargets): boolean {
  return a?.version === b.version && a.secondaryVersion === b.secondaryVersion && a.weight === b.weight;
}

/** Returns the percentage of requests by qualified name, for the versions that get any. */
export function requestShares(
  { spec }: FunctionAlias,
  targets: AliasTargets | undefined,
): Map<string, number> {
  return new Map(
    usedVersions(targets).map(([version, share]) => [qualifiedName(spec.functionName, version), share]),
  );
}

export function describeTargets(targets: AliasTargets): string {
  const shares = usedVersions(targets);
  return shares.map(([name, share]) => (shares.length > 1 ? `${name} (${share}%)` : name)).join(" and ");
}

function usedVersions(targets: AliasTargets | undefined): [version: string, share: number][] {
  return Object.entries(targets ? sharesOf(targets) : {}).filter(([, share]) => share > 0);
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
