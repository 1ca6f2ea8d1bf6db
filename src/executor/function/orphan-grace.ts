import { MINUTE } from "../../base/time.ts";
import { keyOf, type Ref, type Stored } from "../../kube/objects.ts";

/** A restore may bring a Deployment or a pod this long before its owner. */
export const RESTORE_PATIENCE_MS = 60 * MINUTE;

/** Tells an owner that has been deleted from one that a restore has yet to bring. */
export class Orphans {
  readonly #seen = new Set<string>();

  sawOwner(owner: Ref): void {
    this.#seen.add(keyOf(owner));
  }

  forget(owner: Ref): void {
    this.#seen.delete(keyOf(owner));
  }

  /** How much longer to keep what a missing owner has left. */
  patienceWith(owner: Ref, left: Stored[]): number {
    if (this.#seen.has(keyOf(owner))) return 0;
    const arrivedAt = Math.max(
      0,
      ...left.map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
    );
    return Math.max(arrivedAt + RESTORE_PATIENCE_MS - Date.now(), 0);
  }
}
