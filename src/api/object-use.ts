/** Measures objects for the budgets `objects` and `objectBytes`. */

import type { KubeObject, Stored } from "../kube/objects.ts";
import { Label } from "./names.ts";
import { isLastLoaded } from "./packages.ts";

export interface Measured extends KubeObject {
  bytes?: number;
  /** If the object is a last-loaded Package, the name of its Function. */
  copyOf?: string;
}

/** A cache transform that keeps only an object's name and its size as JSON. */
export function measure(object: Stored<Measured>): Stored<Measured> {
  const { namespace, name, uid, resourceVersion, labels } = object.metadata;
  const fn = labels?.[Label.lastLoadedOf];
  return {
    metadata: { namespace, name, uid, resourceVersion },
    bytes: Buffer.byteLength(JSON.stringify(object)),
    ...(isLastLoaded(object) && { copyOf: fn }),
  };
}
