import { MINUTE } from "../../base/time.ts";
import { keyOf, type Ref, type Stored } from "../../kube/objects.ts";

/** A restore may bring a Deployment or a pod this long before its owner. */
export const RESTORE_GRACE_MS = 60 * MINUTE;

/** Tells an owner that has been deleted from one that a restore has yet to bring. */
export class OrphanGrace {
  readonly #seen = new Set<string>();

  markOwnerSeen(owner: Ref): void {
    this.#seen.add(keyOf(owner));
  }

  forget(owner: Ref): void {
    this.#seen.delete(keyOf(owner));
  }

  /** How much longer to keep what a missing owner has left. */
  remainingMs(owner: Ref, objects: Stored[]): number {
    if (this.#seen.has(keyOf(owner))) return 0;
    const createdAt = Math.max(
      0,
      ...objects.map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
    );
    return Math.max(createdAt + RESTORE_GRACE_MS - Date.now(), 0);
  }
}
