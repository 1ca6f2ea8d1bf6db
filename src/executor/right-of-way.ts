import { Packages, type Fn } from "../api/kinds.ts";
import { SECOND } from "../base/time.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";

const WAIT_MS = 2 * SECOND;

interface Wait {
  /** The Function's, when its Package was edited. */
  generation: number | undefined;
  /** The Package's version that the edit made. */
  edit: string;
}

/**
 * Fission's CLI reads a Function, changes its Package, and then writes the Function back, with no second try. A status
 * of ours in between would fail it with a conflict. Gives a test of whether a Function's status should wait for such a
 * write, and calls `onOver` when it need wait no longer.
 */
export function rightOfWay(inventory: Inventory, onOver: (fn: Ref) => void): (fn: Stored<Fn>) => boolean {
  const waits = new Map<string, Wait>();

  inventory.packages.onChange(({ object, previous }) => {
    const isEdited = previous && previous.metadata.generation !== object.metadata.generation;
    // What changes a running build's Package is its result.
    if (!isEdited || previous.status?.buildstatus === "running") return;
    for (const ref of inventory.functionsUsing(Packages, refOf(object))) {
      const wait = {
        generation: inventory.functions.get(ref)?.metadata.generation,
        edit: object.metadata.resourceVersion,
      };
      waits.set(keyOf(ref), wait);
      setTimeout(() => {
        if (waits.get(keyOf(ref)) !== wait) return;
        waits.delete(keyOf(ref));
        onOver(ref);
      }, WAIT_MS).unref();
    }
  });

  return (fn) => {
    const wait = waits.get(keyOf(refOf(fn)));
    if (!wait) return false;
    // Who names the edit itself has not waited for the Package's status, and may send the next update at once.
    return (
      fn.metadata.generation === wait.generation || fn.spec.package.packageref?.resourceversion === wait.edit
    );
  };
}
