/** An in-memory store of Kubernetes objects, with indexes and change listeners. */

import { getOrCreate } from "../base/data.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import {
  isNewerVersion,
  keyOf,
  namespaceOf,
  refOf,
  type KubeObject,
  type Ref,
  type Stored,
} from "./objects.ts";

export interface Change<T> {
  /** The object as it is now, or as it was last seen if it has been deleted. */
  object: T;
  previous: T | undefined;
  deleted: boolean;
}

export interface Index<T> {
  (key: string): T[];
  has: (key: string) => boolean;
}

/**
 * Holds objects of one kind by namespace and name. All readers share the objects, and must not modify them.
 */
export class Cache<T extends KubeObject> {
  readonly #objects = new Map<string, Stored<T>>();
  readonly #indexers: Listeners<[Change<Stored<T>>]>;
  readonly #listeners: Listeners<[Change<Stored<T>>]>;
  readonly #assumed = new WeakSet<Stored<T>>();
  readonly inNamespace: Index<Stored<T>>;

  /** `log` receives the errors that listeners and index functions throw. */
  constructor(log?: Logger) {
    this.#indexers = new Listeners(log);
    this.#listeners = new Listeners(log);
    this.inNamespace = this.index((object) => [namespaceOf(object)]);
  }

  get(ref: Ref): Stored<T> | undefined {
    return this.#objects.get(keyOf(ref));
  }

  all(): Stored<T>[] {
    return [...this.#objects.values()];
  }

  /**
   * Adds a listener, and calls it for each existing object. Listeners run synchronously, after all indexes
   * are updated.
   */
  onChange(listener: (change: Change<Stored<T>>) => void): void {
    this.#listeners.add(listener, this.#asCreations());
  }

  /** Adds an index on the keys that `keysOf` returns, and returns its lookup function. */
  index(keysOf: (object: Stored<T>) => string[]): Index<Stored<T>> {
    const buckets = new Map<string, Set<Stored<T>>>();
    const removeFromIndex = ({ previous }: Change<Stored<T>>) => {
      for (const key of previous ? keysOf(previous) : []) {
        const bucket = buckets.get(key);
        if (previous && bucket?.delete(previous) && bucket.size === 0) buckets.delete(key);
      }
    };
    const addToIndex = ({ object, deleted }: Change<Stored<T>>) => {
      for (const key of deleted ? [] : keysOf(object)) getOrCreate(buckets, key, () => new Set()).add(object);
    };
    // These are two listeners, so that an object is indexed even if `keysOf` throws for its previous version.
    this.#indexers.add(removeFromIndex);
    this.#indexers.add(addToIndex, this.#asCreations());
    return Object.assign((key: string) => [...(buckets.get(key) ?? [])], {
      has: (key: string) => buckets.has(key),
    });
  }

  /** Applies a watch event. An event that is older than the cached version is ignored. */
  applyWatchEvent(object: Stored<T>, deleted: boolean): void {
    const cached = this.get(refOf(object));
    if (deleted) this.remove(cached);
    else if (cached?.metadata.uid !== object.metadata.uid || isNewer(object, cached)) this.put(object);
  }

  /**
   * Stores a version that arrived before its watch event, such as the result of a write. It never adds an
   * object.
   */
  updateFromWrite(object: Stored<T>): void {
    const cached = this.get(refOf(object));

    if (cached?.metadata.uid === object.metadata.uid && isNewer(object, cached)) this.put(object);
  }

  /**
   * Stores the expected result of a write that is still in flight, like kube-scheduler's assume cache. It
   * does so only if the cache holds the version that the write is based on. Any newer version replaces it.
   * Returns a function that undoes it.
   */
  assume(assumed: Stored<T>): () => void {
    const { uid, resourceVersion } = assumed.metadata;
    const cached = this.get(refOf(assumed));
    const fits = cached?.metadata.uid === uid && cached.metadata.resourceVersion === resourceVersion;
    if (!fits || this.isAssumed(cached)) return () => undefined;
    this.#assumed.add(assumed);
    this.put(assumed);
    return () => void (this.get(refOf(assumed)) === assumed && this.put(cached));
  }

  /** Returns whether an object came from `assume`, so that its content is ahead of its `resourceVersion`. */
  isAssumed(object: Stored<T>): boolean {
    return this.#assumed.has(object);
  }

  /** Replaces all objects of a namespace with `items`. */
  replace(namespace: string, items: Stored<T>[]): void {
    const names = new Set(items.map((item) => item.metadata.name));
    for (const cached of this.inNamespace(namespace))
      if (!names.has(cached.metadata.name)) this.remove(cached);
    for (const item of items) {
      const cached = this.get(refOf(item))?.metadata;
      if (cached?.uid !== item.metadata.uid || cached.resourceVersion !== item.metadata.resourceVersion)
        this.put(item);
    }
  }

  protected put(object: Stored<T>): void {
    const key = keyOf(refOf(object));
    // Listeners see an object with the same name and a new UID as a deletion followed by a creation.
    if (this.#objects.get(key)?.metadata.uid !== object.metadata.uid) this.remove(this.#objects.get(key));
    const previous = this.#objects.get(key);
    this.#objects.set(key, object);
    this.#notify({ object, previous, deleted: false });
  }

  protected remove(object: Stored<T> | undefined): void {
    if (!object) return;
    this.#objects.delete(keyOf(refOf(object)));
    this.#notify({ object, previous: object, deleted: true });
  }

  #notify(change: Change<Stored<T>>): void {
    this.#indexers.call(change);
    this.#listeners.call(change);
  }

  #asCreations(): [Change<Stored<T>>][] {
    return this.all().map((object) => [{ object, previous: undefined, deleted: false }]);
  }
}

function isNewer(a: Stored, b: Stored): boolean {
  return isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion);
}
