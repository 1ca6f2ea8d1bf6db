/**
 * Fission's CLI reads an object and writes it back with no second try, so a status of ours in between fails it with a
 * conflict. A script sends such an update right after something that it has seen: its own last edit, or a call that
 * was answered. Those are the very moments at which we have news, so for such objects the news waits until it is stale.
 */
import type { ManagedFieldsEntry } from "kubernetes-types/meta/v1.js";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { FIELD_MANAGER } from "../../kube/client.ts";
import { keyOf, refOf, type KubeObject, type Stored } from "../../kube/objects.ts";

const QUIET_MS = 3 * SECOND;

/** An object that never rests must still get a status. */
const MAX_DELAY_MS = 15 * SECOND;

/** For a cache: keeps the object's latest editor, if that one may read and write back. Others patch, apply or retry. */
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

/** Says for how many ms a status should wait. `news` is whatever shows that something has happened to the object. */
export type StatusDebouncer = (object: Stored, statusKey: unknown[]) => number;

/** `cache` must be trimmed by `keepCarelessEditor`. */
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
