/** Checks whether a canary may change a FunctionAlias. The canary controller and `clad canary create` both use this. */

import { namespaceOf, type Stored } from "../kube/objects.ts";
import { targetsInSpec } from "./alias-targets.ts";
import type { CanaryConfig, FunctionAlias } from "./kinds.ts";

/** The annotation with which `clad spec apply` marks the objects that it owns. */
export const SPEC_UID_ANNOTATION = "fission-uid";

/** Returns why the canary must leave the alias alone, or `undefined` if it may change it. */
export function aliasRefusal(
  { oldfunction, newfunction }: CanaryConfig["spec"],
  alias: Stored<FunctionAlias>,
): string | undefined {
  const { name, annotations } = alias.metadata;
  const targets = targetsInSpec(alias);
  const fix = `"clad alias update -n ${namespaceOf(alias)} --name ${name} --version ${oldfunction}"`;
  if (annotations?.[SPEC_UID_ANNOTATION])
    return `FunctionAlias "${name}" belongs to a spec directory, so "clad spec apply" would undo the rollout. Change its weight in the spec, or use an alias that no spec has.`;
  if (!targets) return `FunctionAlias "${name}" selects its version by digest. Run ${fix} first.`;
  // An alias that is on the new version has been promoted already, for example before a restore.
  const isPromoted = targets.version === newfunction && !targets.secondaryVersion;
  if (targets.version === oldfunction || isPromoted) return undefined;
  return `FunctionAlias "${name}" is on ${targets.version}, not on ${oldfunction}. Give ${targets.version} as the old version, or run ${fix} first.`;
}
