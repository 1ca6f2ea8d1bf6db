/** An informer that serves many namespaces from one cluster-wide watch. */

import { setImmediate as nextTurn } from "node:timers/promises";
import { groupBy } from "../base/data.ts";
import { sleepOrAbort } from "../base/time.ts";
import type { Snapshot } from "./client.ts";
import { Informer, OBJECTS_PER_TICK, type Subscription } from "./informer.ts";
import { listAndWatch, listOnce, retryDelayMs } from "./reflector.ts";
import { isNewerVersion, namespaceOf, type KubeObject, type Stored } from "./objects.ts";

/**
 * A namespace's state: it has been listed at some version, or its events are buffered until its list arrives.
 */
type NamespaceState<T> = { listedAt: string } | { buffered: [object: T, deleted: boolean][] };

/**
 * An informer with one cluster-wide watch. It drops the objects of namespaces that are not open, so it lists
 * a namespace when that is opened later.
 */
export class ClusterWideInformer<T extends KubeObject> extends Informer<T> {
  readonly #namespaces = new WeakMap<Subscription, NamespaceState<Stored<T>>>();
  #state: "idle" | "listing" | "watching" = "idle";

  protected override startWatch(namespace: string, subscription: Subscription): void {
    this.#namespaces.set(subscription, { buffered: [] });
    if (this.#state === "watching") void this.#listNamespace(namespace, subscription);
    if (this.#state !== "idle") return;

    this.#state = "listing";
    void listAndWatch(
      this.options,
      {
        replace: (snapshot) => this.#replaceAll(snapshot),
        change: (object, deleted) => this.#change(object, deleted),
        health: (error) => this.subscriptions.forEach((each, name) => this.setError(name, each, error)),
      },
      this.options.signal,
    );
  }

  #replaceAll({ items, resourceVersion }: Snapshot<Stored<T>>): void {
    this.#state = "watching";
    const byNamespace = groupBy(items, namespaceOf);
    for (const [namespace, subscription] of [...this.subscriptions]) {
      this.#namespaces.set(subscription, { listedAt: resourceVersion });
      this.sync(namespace, subscription, byNamespace.get(namespace) ?? []);
    }
  }

  #change(object: Stored<T>, deleted: boolean): void {
    const subscription = this.subscriptions.get(namespaceOf(object));
    const position = subscription && this.#namespaces.get(subscription);
    if (!position) return;
    if ("buffered" in position) position.buffered.push([object, deleted]);
    else if (isNewerVersion(object.metadata.resourceVersion, position.listedAt))
      this.applyWatchEvent(object, deleted);
  }

  async #listNamespace(namespace: string, subscription: Subscription): Promise<void> {
    const { signal } = subscription.stop;
    for (let failures = 1; !signal.aborted && !subscription.synced; failures++) {
      // A list that starts now includes the effect of every event buffered so far.
      const position: NamespaceState<Stored<T>> = { buffered: [] };
      this.#namespaces.set(subscription, position);
      try {
        const { items, resourceVersion } = await listOnce(this.optionsFor(namespace), signal);
        for (
          let end = OBJECTS_PER_TICK;
          !signal.aborted && !subscription.synced && end < items.length;
          end += OBJECTS_PER_TICK
        ) {
          for (const item of items.slice(end - OBJECTS_PER_TICK, end)) this.applyWatchEvent(item, false);
          await nextTurn();
        }
        if (signal.aborted || subscription.synced) return;
        this.#namespaces.set(subscription, { listedAt: resourceVersion });
        this.sync(namespace, subscription, items);
        for (const [object, deleted] of position.buffered) this.#change(object, deleted);
      } catch (error) {
        if (!signal.aborted && !subscription.synced) this.setError(namespace, subscription, error);
        await sleepOrAbort(retryDelayMs(failures), signal);
      }
    }
  }
}
