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
const LONGEST_MS = 15 * SECOND;

/** For a cache: keeps the object's latest editor, if that one may read and write back. Others patch, apply or retry. */
export function keepCarelessEditor<T extends KubeObject>(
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
export type RightOfWay = (object: Stored, news: unknown[]) => number;

/** `cache` must be trimmed by `keepCarelessEditor`. */
export function rightOfWay<T extends KubeObject>(cache: Pick<Cache<T>, "onChange">): RightOfWay {
  const waits = new Map<string, { news: string; began: number; ends: number; isOver?: boolean }>();
  cache.onChange(({ object, deleted }) => deleted && waits.delete(keyOf(refOf(object))));

  return (object, parts) => {
    if (!object.metadata.managedFields) return 0;
    const [key, now] = [keyOf(refOf(object)), performance.now()];
    const news = JSON.stringify([object.metadata.generation, parts]);
    let wait = waits.get(key);
    if (wait?.news !== news) {
      const began = wait && !wait.isOver ? wait.began : now;
      wait = { news, began, ends: Math.min(now + QUIET_MS, began + LONGEST_MS) };
      waits.set(key, wait);
    }
    wait.isOver = now >= wait.ends;
    return Math.max(0, wait.ends - now);
  };
}
