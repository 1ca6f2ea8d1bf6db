import { setImmediate as nextTurn } from "node:timers/promises";
import { groupBy } from "../base/data.ts";
import { sleepOrAbort } from "../base/time.ts";
import type { Snapshot } from "./client.ts";
import { Informer, OBJECTS_PER_TURN, type Subscription } from "./informer.ts";
import { listAndWatch, listOnce, retryDelayMs } from "./reflector.ts";
import { isNewerVersion, namespaceOf, type KubeObject, type Stored } from "./objects.ts";

/** Where a namespace stands in the shared stream: listed at some version, or holding events until it is. */
type Position<T> = { listedAt: string } | { held: [object: T, deleted: boolean][] };

/**
 * An informer with a single cluster-wide watch, however many namespaces are open.
 * It keeps nothing of the others, so a namespace opened later is listed then.
 */
export class ClusterWideInformer<T extends KubeObject> extends Informer<T> {
  readonly #positions = new WeakMap<Subscription, Position<Stored<T>>>();
  #state: "idle" | "listing" | "watching" = "idle";

  protected override follow(namespace: string, subscription: Subscription): void {
    this.#positions.set(subscription, { held: [] });
    if (this.#state === "watching") void this.#catchUp(namespace, subscription);
    if (this.#state !== "idle") return;

    this.#state = "listing";
    void listAndWatch(
      this.options,
      {
        replace: (snapshot) => this.#replaceAll(snapshot),
        change: (object, deleted) => this.#change(object, deleted),
        health: (error) => this.subscriptions.forEach((each, name) => this.report(name, each, error)),
      },
      this.options.signal,
    );
  }

  #replaceAll({ items, resourceVersion }: Snapshot<Stored<T>>): void {
    this.#state = "watching";
    const byNamespace = groupBy(items, namespaceOf);
    for (const [namespace, subscription] of [...this.subscriptions]) {
      this.#positions.set(subscription, { listedAt: resourceVersion });
      this.sync(namespace, subscription, byNamespace.get(namespace) ?? []);
    }
  }

  #change(object: Stored<T>, deleted: boolean): void {
    const subscription = this.subscriptions.get(namespaceOf(object));
    const position = subscription && this.#positions.get(subscription);
    if (!position) return;
    if ("held" in position) position.held.push([object, deleted]);
    else if (isNewerVersion(object.metadata.resourceVersion, position.listedAt))
      this.applyWatchEvent(object, deleted);
  }

  async #catchUp(namespace: string, subscription: Subscription): Promise<void> {
    const { signal } = subscription.stop;
    for (let failures = 1; !signal.aborted && !subscription.synced; failures++) {
      // A list that starts now covers every event held so far.
      const position: Position<Stored<T>> = { held: [] };
      this.#positions.set(subscription, position);
      try {
        const { items, resourceVersion } = await listOnce(this.sourceIn(namespace), signal);
        for (
          let end = OBJECTS_PER_TURN;
          !signal.aborted && !subscription.synced && end < items.length;
          end += OBJECTS_PER_TURN
        ) {
          for (const item of items.slice(end - OBJECTS_PER_TURN, end)) this.applyWatchEvent(item, false);
          await nextTurn();
        }
        if (signal.aborted || subscription.synced) return;
        this.#positions.set(subscription, { listedAt: resourceVersion });
        this.sync(namespace, subscription, items);
        for (const [object, deleted] of position.held) this.#change(object, deleted);
      } catch (error) {
        if (!signal.aborted && !subscription.synced) this.report(namespace, subscription, error);
        await sleepOrAbort(retryDelayMs(failures), signal);
      }
    }
  }
}
