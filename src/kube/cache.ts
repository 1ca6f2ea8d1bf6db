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
  has(key: string): boolean;
}

/** Objects of one kind by namespace and name. Readers share them and must not change them. */
export class Cache<T extends KubeObject> {
  readonly #objects = new Map<string, Stored<T>>();
  readonly #indexers: Listeners<[Change<Stored<T>>]>;
  readonly #listeners: Listeners<[Change<Stored<T>>]>;
  readonly #expected = new WeakSet<Stored<T>>();
  readonly inNamespace: Index<Stored<T>>;

  /** `log` gets the errors of listeners and indexes. */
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

  /** Listeners run at once, after every index has been updated. They are first told what is here already. */
  onChange(listener: (change: Change<Stored<T>>) => void): void {
    this.#listeners.add(listener, this.#asCreations());
  }

  /** Files each object under the keys that `keysOf` gives, and returns the look-up. */
  index(keysOf: (object: Stored<T>) => string[]): Index<Stored<T>> {
    const buckets = new Map<string, Set<Stored<T>>>();
    const unfile = ({ previous }: Change<Stored<T>>) => {
      for (const key of previous ? keysOf(previous) : []) {
        const bucket = buckets.get(key);
        if (previous && bucket?.delete(previous) && bucket.size === 0) buckets.delete(key);
      }
    };
    const file = ({ object, deleted }: Change<Stored<T>>) => {
      for (const key of deleted ? [] : keysOf(object)) getOrCreate(buckets, key, () => new Set()).add(object);
    };
    // Apart, so that an object is filed even if `keysOf` throws for its previous version.
    this.#indexers.add(unfile);
    this.#indexers.add(file, this.#asCreations());
    return Object.assign((key: string) => [...(buckets.get(key) ?? [])], {
      has: (key: string) => buckets.has(key),
    });
  }

  /** Takes a watch event. One that `updateFromWrite` has overtaken is dropped. */
  applyWatchEvent(object: Stored<T>, deleted: boolean): void {
    const known = this.get(refOf(object));
    if (deleted) this.#remove(known);
    else if (known?.metadata.uid !== object.metadata.uid || isNewer(object, known)) this.#put(object);
  }

  /** Takes a version seen before the watch brought it, as from our own write. It never revives a deleted object. */
  updateFromWrite(object: Stored<T>): void {
    const known = this.get(refOf(object));

    if (known?.metadata.uid === object.metadata.uid && isNewer(object, known)) this.#put(object);
  }

  /**
   * Shows an object as a write that is under way will leave it, if we hold the version that it was made from. Any newer
   * version takes its place. Gives the way to take it back.
   */
  assume(expected: Stored<T>): () => void {
    const { uid, resourceVersion } = expected.metadata;
    const known = this.get(refOf(expected));
    const fits = known?.metadata.uid === uid && known.metadata.resourceVersion === resourceVersion;
    if (!fits || this.isAssumed(known)) return () => undefined;
    this.#expected.add(expected);
    this.#put(expected);
    return () => void (this.get(refOf(expected)) === expected && this.#put(known));
  }

  /** Whether it came from `assume`, and so is not what its version says. */
  isAssumed(object: Stored<T>): boolean {
    return this.#expected.has(object);
  }

  /** Makes `items` the whole content of a namespace. */
  replace(namespace: string, items: Stored<T>[]): void {
    const names = new Set(items.map((item) => item.metadata.name));
    for (const known of this.inNamespace(namespace)) if (!names.has(known.metadata.name)) this.#remove(known);
    for (const item of items) {
      const known = this.get(refOf(item))?.metadata;
      if (known?.uid !== item.metadata.uid || known.resourceVersion !== item.metadata.resourceVersion)
        this.#put(item);
    }
  }

  #put(object: Stored<T>): void {
    const key = keyOf(refOf(object));
    // To listeners, a successor of the same name is a deletion and then a creation.
    if (this.#objects.get(key)?.metadata.uid !== object.metadata.uid) this.#remove(this.#objects.get(key));
    const previous = this.#objects.get(key);
    this.#objects.set(key, object);
    this.#announce({ object, previous, deleted: false });
  }

  #remove(object: Stored<T> | undefined): void {
    if (!object) return;
    this.#objects.delete(keyOf(refOf(object)));
    this.#announce({ object, previous: object, deleted: true });
  }

  #announce(change: Change<Stored<T>>): void {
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
