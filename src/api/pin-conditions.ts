/** The conditions of a trigger whose `functionref` names a version or an alias that cannot be called. */

import { progressing, stalled, type ConditionState } from "../kube/conditions.ts";
import type { Ref } from "../kube/objects.ts";
import { isVersionName, versionName } from "./function-target.ts";

/** Returns a condition if `version` cannot be the name of one of the function's versions, or if `alias` is one. */
export function invalidPin(
  reference: { name?: string; version?: string; alias?: string } = {},
): ConditionState | undefined {
  const { name = "", version, alias } = reference;
  if (version && !isVersionName(name, version))
    return stalled(
      "VersionNotFound",
      `"${version}" is not a version of Function "${name}", whose versions have names such as ${versionName(name, 1)}.`,
    );
  if (alias && isVersionName(name, alias))
    return stalled("AliasNotFound", `"${alias}" is a version and not an alias. Give it as the version.`);
  return undefined;
}

export function versionNotFound({ namespace, name }: Ref, version: string, alias?: string): ConditionState {
  const subject = alias
    ? `FunctionAlias "${alias}" selects "${version}", which`
    : `FunctionVersion "${version}"`;
  const fix = alias ? `, and run "clad alias update -n ${namespace} --name ${alias} --version VERSION"` : "";
  return stalled(
    "VersionNotFound",
    `${subject} does not exist. Choose one from "clad fn versions -n ${namespace} --name ${name}"${fix}.`,
  );
}

export function aliasNotFound({ namespace, name }: Ref, alias: string): ConditionState {
  const fix = `clad alias create -n ${namespace} --name ${alias} --function ${name} --version VERSION`;
  return stalled(
    "AliasNotFound",
    `FunctionAlias "${alias}" does not exist in ${namespace}. Create it with "${fix}".`,
  );
}

export function aliasOfOtherFunction({ name }: Ref, alias: string, owner: string): ConditionState {
  return stalled(
    "AliasOfOtherFunction",
    `FunctionAlias "${alias}" belongs to Function "${owner}", not to "${name}". Name "${owner}" as the function, or use an alias of "${name}".`,
  );
}

export function aliasNotResolved({ namespace }: Ref, alias: string): ConditionState {
  return progressing(
    "AliasNotResolved",
    `FunctionAlias "${alias}" selects no version yet. "clad alias get -n ${namespace} --name ${alias}" shows why.`,
  );
}
