/** How objects count against the budgets `objects` and `objectBytes`. */
import type { KubeObject, Stored } from "../kube/objects.ts";

export interface Measured extends KubeObject {
  bytes?: number;
}

/** For caches and lists: keeps an object's name and its size as JSON. */
export function measure(object: Stored<Measured>): Stored<Measured> {
  const { namespace, name, uid, resourceVersion } = object.metadata;
  return {
    metadata: { namespace, name, uid, resourceVersion },
    bytes: Buffer.byteLength(JSON.stringify(object)),
  };
}
