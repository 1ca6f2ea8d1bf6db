/** Gives the labels and owners that tie a pod or a Deployment to its Function, and to its version if it runs one. */

import type { OwnerReference } from "kubernetes-types/meta/v1.js";
import { parseQualifiedName } from "../../api/function-target.ts";
import { Functions, FunctionVersions, type Fn } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { controlledBy, namespaceOf, type Kind, type Stored } from "../../kube/objects.ts";

/** Returns the name of the FunctionVersion that `fn` shows. It is absent for a Function itself. */
export function versionNameOf({ metadata }: Fn): string | undefined {
  return parseQualifiedName(metadata?.name ?? "").version;
}

/** Returns the owner reference to the Function, also for a version of it. */
export function controlledByFunction(fn: Stored<Fn>): OwnerReference[] {
  return versionNameOf(fn) ? (fn.metadata.ownerReferences ?? []) : controlledBy(Functions, fn);
}

/** Returns the object whose deletion also deletes the Deployment: the Function, or the FunctionVersion. */
export function deploymentOwnerOf(fn: Stored<Fn>): [Kind, Stored] {
  const name = versionNameOf(fn);
  return name ? [FunctionVersions, { metadata: { ...fn.metadata, name } }] : [Functions, fn];
}

export function functionLabels(fn: Stored<Fn>): Record<string, string> {
  const { fn: name, version } = parseQualifiedName(fn.metadata.name);
  return {
    [Label.functionName]: name,
    [Label.functionNamespace]: namespaceOf(fn),
    [Label.functionUid]: controlledByFunction(fn)[0]?.uid ?? "",
    ...(version && { [Label.functionVersion]: version }),
  };
}
