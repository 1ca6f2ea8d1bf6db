/** Delays the deletion of objects whose owner is missing, because a restore may still bring that owner. */

import { MINUTE } from "../../base/time.ts";
import { keyOf, type Ref, type Stored } from "../../kube/objects.ts";

/** A restore may bring a Deployment or a pod this long before it brings the owner. */
export const RESTORE_GRACE_MS = 60 * MINUTE;

/**
 * An owner that this executor has seen was deleted. An owner that it has never seen may still be restored.
 */
export class OrphanGrace {
  readonly #seen = new Set<string>();

  markOwnerSeen(owner: Ref): void {
    this.#seen.add(keyOf(owner));
  }

  forget(owner: Ref): void {
    this.#seen.delete(keyOf(owner));
  }

  /** Returns how much longer to keep the objects of a missing owner. */
  remainingMs(owner: Ref, objects: Stored[]): number {
    if (this.#seen.has(keyOf(owner))) return 0;
    const createdAt = Math.max(
      0,
      ...objects.map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
    );
    return Math.max(createdAt + RESTORE_GRACE_MS - Date.now(), 0);
  }
}
