/**
 * Finds the references in a spec that the executor does not follow. The check before a takeover reports them
 * too.
 */

import { secretNamesOf } from "../../api/function-references.ts";
import type { Fn } from "../../api/kinds.ts";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { namespaceOf, type KubeObject } from "../../kube/objects.ts";

export interface ObjectReference {
  namespace?: string;
  name?: string;
}

/** Returns a Function's references to its Environment, Package, Secrets and ConfigMaps. */
export function referencesOf({ spec }: Fn): (ObjectReference | undefined)[] {
  return [spec.environment, spec.package.packageref, ...(spec.secrets ?? []), ...(spec.configmaps ?? [])];
}

/** Returns those of `references` that name another namespace than the object's own. */
export function crossNamespaceReferences(
  object: KubeObject,
  references: (ObjectReference | undefined)[],
): ObjectReference[] {
  return references.flatMap((each) =>
    each?.namespace && each.namespace !== namespaceOf(object) ? each : [],
  );
}

/** Returns the name of the first Secret that the Function reads and that holds Cladding's keys. */
export function reservedSecretOf(fn: Fn): string | undefined {
  return secretNamesOf(fn).find((name) => RESERVED_SECRETS.includes(name));
}
