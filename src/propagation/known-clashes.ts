/**
 * Records on a TenantPropagation which tenants have an object of their own under the copies' name. A restore skips an
 * object that exists, so a copy that was created first would take the place of theirs.
 */

import type { TenantPropagation } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { HOUR } from "../base/time.ts";
import type { Stored } from "../kube/objects.ts";
import type { TenantShare } from "./tenant-shares.ts";

export const AWAITING_RESTORE = "AwaitingRestore";

/** How long a restore may take to bring those objects. */
const RESTORE_WAIT_MS = HOUR;

/** Returns the recorded namespaces if this TenantPropagation has just been restored, which gave it another UID. */
export function awaitedNamespaces({ metadata }: Stored<TenantPropagation>): string[] {
  const [uid, ...namespaces] = metadata.annotations?.[Annotation.clashes]?.split(",") ?? [];
  const isRecent = Date.now() - Date.parse(metadata.creationTimestamp ?? "") < RESTORE_WAIT_MS;
  return uid !== metadata.uid && isRecent ? namespaces : [];
}

export function awaitsRestore({ acceptance, target }: TenantShare): boolean {
  return awaitedNamespaces(acceptance).includes(target.namespace);
}

/** Returns the value of the annotation. It keeps the old UID until each of the awaited namespaces has its object. */
export function clashesAnnotation(
  acceptance: Stored<TenantPropagation>,
  clashing: string[],
): string | undefined {
  const { uid, annotations } = acceptance.metadata;
  if (!awaitedNamespaces(acceptance).every((namespace) => clashing.includes(namespace)))
    return annotations?.[Annotation.clashes];
  return clashing.length > 0 ? [uid, ...clashing.toSorted()].join() : undefined;
}
