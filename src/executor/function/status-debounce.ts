/**
 * Delays status writes that could conflict with Fission's CLI. That CLI reads an object and writes it back
 * with no retry, so a status write in between makes it fail. A script often runs such an update right after
 * its own last edit or after a function call, which are also the moments when the status changes. So the
 * status of an object that such a client edited last is written only after it has been stable for a few
 * seconds.
 */

import type { ManagedFieldsEntry } from "kubernetes-types/meta/v1.js";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { FIELD_MANAGER } from "../../kube/client.ts";
import { keyOf, refOf, type KubeObject, type Stored } from "../../kube/objects.ts";

const QUIET_MS = 3 * SECOND;

/** An object that changes all the time must still get a status. */
const MAX_DELAY_MS = 15 * SECOND;

/**
 * A cache transform that keeps the object's latest field manager, if that client may do a read-modify-write
 * with no retry. Cladding, kubectl and clients that use server-side apply do not.
 */
export function keepLastUpdateManager<T extends KubeObject>(
  object: Stored<T>,
  writers: ManagedFieldsEntry[],
): Stored<T> {
  const edits = writers.filter(({ subresource }) => !subresource);
  const latest = edits.reduce((newest, { time = "" }) => (time > newest ? time : newest), "");
  const editor = edits.find(
    ({ manager = "", operation, time = "" }) =>
      time === latest &&
      operation === "Update" &&
      manager !== FIELD_MANAGER &&
      !manager.startsWith("kubectl"),
  );
  if (editor) object.metadata.managedFields = [{ manager: editor.manager }];
  return object;
}

/**
 * Returns how many milliseconds to delay a status write. The delay restarts whenever `statusKey` or the
 * generation changes.
 */
export type StatusDebouncer = (object: Stored, statusKey: unknown[]) => number;

/** The objects in `cache` must have passed through `keepLastUpdateManager`. */
export function statusDebouncer<T extends KubeObject>(cache: Pick<Cache<T>, "onChange">): StatusDebouncer {
  const delays = new Map<string, { statusKey: string; beganAt: number; endsAt: number; isOver?: boolean }>();
  cache.onChange(({ object, deleted }) => deleted && delays.delete(keyOf(refOf(object))));

  return (object, parts) => {
    if (!object.metadata.managedFields) return 0;
    const [key, now] = [keyOf(refOf(object)), performance.now()];
    const statusKey = JSON.stringify([object.metadata.generation, parts]);
    let delay = delays.get(key);
    if (delay?.statusKey !== statusKey) {
      const beganAt = delay && !delay.isOver ? delay.beganAt : now;
      delay = { statusKey, beganAt, endsAt: Math.min(now + QUIET_MS, beganAt + MAX_DELAY_MS) };
      delays.set(key, delay);
    }
    delay.isOver = now >= delay.endsAt;
    return Math.max(0, delay.endsAt - now);
  };
}
