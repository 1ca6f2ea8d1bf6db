import { Packages, type Fn } from "../api/kinds.ts";
import { SECOND } from "../base/time.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";

const WAIT_MS = 2 * SECOND;

/**
 * Fission's CLI reads a Function, changes its Package, and then writes the Function back, with no second try. A status
 * of ours in between would fail it with a conflict. Gives a test of whether a Function's status should wait for such a
 * write, and calls `onOver` when it need wait no longer.
 */
export function rightOfWay(inventory: Inventory, onOver: (fn: Ref) => void): (fn: Stored<Fn>) => boolean {
  const awaited = new Set<string>();
  const versionOf = (fn: Stored<Fn>) => `${keyOf(refOf(fn))}@${fn.metadata.generation ?? 0}`;

  inventory.packages.onChange(({ object, previous }) => {
    const isEdited = previous && previous.metadata.generation !== object.metadata.generation;
    // What changes a running build's Package is its result.
    if (!isEdited || previous.status?.buildstatus === "running") return;
    for (const ref of inventory.functionsUsing(Packages, refOf(object))) {
      const fn = inventory.functions.get(ref);
      const version = fn && versionOf(fn);
      if (!version || awaited.has(version)) continue;
      awaited.add(version);
      setTimeout(() => {
        awaited.delete(version);
        onOver(ref);
      }, WAIT_MS).unref();
    }
  });
  return (fn) => awaited.has(versionOf(fn));
}
