/** An informer: a cache that watches keep up to date, in a set of namespaces that can change at run time. */

import { messageOf } from "../base/errors.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { linkedAbortController, poll } from "../base/time.ts";
import { Cache } from "./cache.ts";
import { listAndWatch, transformed, type ListWatchOptions } from "./reflector.ts";
import { keyOf, refOf, type Kind, type KubeObject, type Ref, type Stored } from "./objects.ts";

export interface InformerOptions<T extends KubeObject> extends ListWatchOptions<T> {
  log: Logger;
  signal: AbortSignal;
}

export interface Subscription {
  stop: AbortController;
  synced: boolean;
  error?: unknown;
}

/** The namespace to open for a cluster-scoped kind. */
export const CLUSTER_SCOPE = "";

/**
 * How many objects are added or removed in one tick when a namespace opens or closes, so that the event loop
 * is not blocked.
 */
export const OBJECTS_PER_TICK = 500;

/** A cache with one watch for each namespace that has been opened. */
export class Informer<T extends KubeObject> extends Cache<T> {
  protected readonly options: InformerOptions<T>;
  protected readonly subscriptions = new Map<string, Subscription>();
  readonly #syncListeners: Listeners<[namespace: string]>;
  /** Closed namespaces whose objects are still being removed. */
  readonly #closing = new Set<string>();
  readonly #pendingWrites = new Set<{ ref: Ref; mayBeDeleted: boolean }>();

  constructor(options: InformerOptions<T>) {
    const log = options.log.with({ kind: options.kind.kind });
    super(log);
    this.#syncListeners = new Listeners(log);
    this.options = options;
  }

  get kind(): Kind<T> {
    return this.options.kind;
  }

  open(namespace: string): this {
    if (!this.subscriptions.has(namespace)) {
      if (this.#closing.delete(namespace)) this.replace(namespace, []);
      const subscription = { stop: linkedAbortController(this.options.signal), synced: false };
      this.subscriptions.set(namespace, subscription);
      this.startWatch(namespace, subscription);
    }
    return this;
  }

  /**
   * Stops watching a namespace. Listeners see its objects as deleted, and can tell that from a real deletion
   * by `isSynced`.
   */
  close(namespace: string): void {
    const subscription = this.subscriptions.get(namespace);
    if (!subscription) return;
    subscription.stop.abort();
    this.subscriptions.delete(namespace);
    this.#removeInBatches(namespace, this.inNamespace(namespace));
    if (subscription.error || !subscription.synced) this.#syncListeners.call(namespace);
  }

  override updateFromWrite(object: Stored<T>): void {
    super.updateFromWrite(transformed(this.options, object));
  }

  /**
   * Awaits a write, and puts its result in the cache even if the write has created the object. A new object is left
   * out if the watch may have reported its deletion in the meantime, because no later event would remove it.
   */
  async recordWrite(ref: Ref, write: Promise<Stored<T>>): Promise<Stored<T>> {
    const subscription = this.subscriptions.get(ref.namespace);
    const pending = { ref, mayBeDeleted: false };
    this.#pendingWrites.add(pending);
    const written = await write.finally(() => this.#pendingWrites.delete(pending));
    const isWatched = subscription?.synced && subscription === this.subscriptions.get(ref.namespace);
    if (isWatched && !pending.mayBeDeleted && !this.get(ref))
      this.applyWatchEvent(transformed(this.options, written), false);
    else this.updateFromWrite(written);
    return written;
  }

  override applyWatchEvent(object: Stored<T>, deleted: boolean): void {
    for (const pending of deleted ? this.#pendingWrites : [])
      pending.mayBeDeleted ||= keyOf(pending.ref) === keyOf(refOf(object));
    super.applyWatchEvent(object, deleted);
  }

  override replace(namespace: string, items: Stored<T>[]): void {
    for (const pending of this.#pendingWrites) pending.mayBeDeleted ||= pending.ref.namespace === namespace;
    super.replace(namespace, items);
  }

  setOpen(namespace: string, wanted: boolean): void {
    if (wanted) this.open(namespace);
    else this.close(namespace);
  }

  /**
   * Returns whether the namespace has been listed, so that an object that is not in the cache does not exist.
   */
  isSynced(namespace: string): boolean {
    return this.subscriptions.get(namespace)?.synced ?? false;
  }

  /** Returns whether the namespace is open and its first list has not arrived yet. */
  isListing(namespace: string): boolean {
    return this.subscriptions.get(namespace)?.synced === false;
  }

  /** Returns the error if the namespace's list or watch is failing. */
  errorIn(namespace: string): unknown {
    return this.subscriptions.get(namespace)?.error;
  }

  /**
   * Adds a listener that is called when a namespace is first listed, and when its watch starts or stops
   * failing.
   */
  onSyncChange(listener: (namespace: string) => void): void {
    this.#syncListeners.add(listener);
  }

  /** Resolves when every open namespace has synced or has an error that `tolerate` accepts. */
  async whenSynced(tolerate: (error: unknown) => boolean = () => false): Promise<void> {
    const done = () =>
      [...this.subscriptions.values()].every(({ synced, error }) => synced || tolerate(error));
    await poll(done, { timeoutMs: Infinity, everyMs: 10, signal: this.options.signal });
  }

  #removeInBatches(namespace: string, objects: Stored<T>[]): void {
    for (const object of objects.splice(0, OBJECTS_PER_TICK)) this.applyWatchEvent(object, true);
    if (objects.length === 0) return void this.#closing.delete(namespace);
    this.#closing.add(namespace);
    setImmediate(() => this.#closing.has(namespace) && this.#removeInBatches(namespace, objects));
  }

  protected startWatch(namespace: string, subscription: Subscription): void {
    void listAndWatch(
      this.optionsFor(namespace),
      {
        replace: ({ items }) => this.sync(namespace, subscription, items),
        change: (object, deleted) => this.applyWatchEvent(object, deleted),
        health: (error) => this.setError(namespace, subscription, error),
      },
      subscription.stop.signal,
    );
  }

  protected optionsFor(namespace: string): ListWatchOptions<T> {
    return { ...this.options, scope: { ...this.options.scope, namespace } };
  }

  protected sync(namespace: string, subscription: Subscription, items: Stored<T>[]): void {
    this.replace(namespace, items);
    if (subscription.synced) return;
    subscription.synced = true;
    subscription.error = undefined;
    this.#syncListeners.call(namespace);
  }

  protected setError(namespace: string, subscription: Subscription, error: unknown): void {
    if (messageOf(subscription.error) === messageOf(error)) return;
    subscription.error = error;
    const fields = { kind: this.options.kind.kind, namespace, error };
    if (error) this.options.log.warn("watch is failing; retrying", fields);
    else this.options.log.info("watch has recovered", fields);
    this.#syncListeners.call(namespace);
  }
}
