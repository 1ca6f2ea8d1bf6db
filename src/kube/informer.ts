import { messageOf } from "../base/errors.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { childController, poll } from "../base/time.ts";
import { Cache } from "./cache.ts";
import { listAndWatch, trimmed, type Source } from "./reflector.ts";
import type { KubeObject, Stored } from "./objects.ts";

export interface InformerOptions<T extends KubeObject> extends Source<T> {
  log: Logger;
  signal: AbortSignal;
}

export interface Subscription {
  stop: AbortController;
  synced: boolean;
  error?: unknown;
}

/** The "namespace" to open for a cluster-scoped kind. */
export const CLUSTER_SCOPE = "";

/** How many of a namespace's objects come or go in one turn of the event loop, when it is opened or closed. */
export const OBJECTS_PER_TURN = 500;

/** A cache that follows the API server in the namespaces that have been opened, with one watch for each. */
export class Informer<T extends KubeObject> extends Cache<T> {
  protected readonly options: InformerOptions<T>;
  protected readonly subscriptions = new Map<string, Subscription>();
  readonly #syncListeners: Listeners<[namespace: string]>;
  /** Closed namespaces that still have objects here. */
  readonly #emptying = new Set<string>();

  constructor(options: InformerOptions<T>) {
    const log = options.log.with({ kind: options.kind.kind });
    super(log);
    this.#syncListeners = new Listeners(log);
    this.options = options;
  }

  open(namespace: string): this {
    if (!this.subscriptions.has(namespace)) {
      if (this.#emptying.delete(namespace)) this.replace(namespace, []);
      const subscription = { stop: childController(this.options.signal), synced: false };
      this.subscriptions.set(namespace, subscription);
      this.follow(namespace, subscription);
    }
    return this;
  }

  /** Listeners see the namespace's objects go. `isSynced` tells that apart from real deletions. */
  close(namespace: string): void {
    const subscription = this.subscriptions.get(namespace);
    if (!subscription) return;
    subscription.stop.abort();
    this.subscriptions.delete(namespace);
    this.#empty(namespace, this.inNamespace(namespace));
    if (subscription.error || !subscription.synced) this.#syncListeners.call(namespace);
  }

  override refresh(object: Stored<T>): void {
    super.refresh(trimmed(this.options, object));
  }

  setOpen(namespace: string, wanted: boolean): void {
    if (wanted) this.open(namespace);
    else this.close(namespace);
  }

  /** Whether an object's absence from this namespace means that it does not exist. */
  isSynced(namespace: string): boolean {
    return this.subscriptions.get(namespace)?.synced ?? false;
  }

  /** Whether the namespace is open, and its first list has yet to come. */
  isListing(namespace: string): boolean {
    return this.subscriptions.get(namespace)?.synced === false;
  }

  /** Why the namespace cannot be followed at present, if it cannot. */
  errorIn(namespace: string): unknown {
    return this.subscriptions.get(namespace)?.error;
  }

  /** Called when a namespace has been listed for the first time, and when it starts or stops failing. */
  onSyncChange(listener: (namespace: string) => void): void {
    this.#syncListeners.add(listener);
  }

  /** Resolves once every open namespace is synced, apart from those whose error `tolerate` accepts. */
  async whenSynced(tolerate: (error: unknown) => boolean = () => false): Promise<void> {
    const done = () =>
      [...this.subscriptions.values()].every(({ synced, error }) => synced || tolerate(error));
    await poll(done, { timeoutMs: Infinity, everyMs: 10, signal: this.options.signal });
  }

  #empty(namespace: string, objects: Stored<T>[]): void {
    for (const object of objects.splice(0, OBJECTS_PER_TURN)) this.observe(object, true);
    if (objects.length === 0) return void this.#emptying.delete(namespace);
    this.#emptying.add(namespace);
    setImmediate(() => this.#emptying.has(namespace) && this.#empty(namespace, objects));
  }

  protected follow(namespace: string, subscription: Subscription): void {
    void listAndWatch(
      this.sourceIn(namespace),
      {
        replace: ({ items }) => this.sync(namespace, subscription, items),
        change: (object, deleted) => this.observe(object, deleted),
        health: (error) => this.report(namespace, subscription, error),
      },
      subscription.stop.signal,
    );
  }

  protected sourceIn(namespace: string): Source<T> {
    return { ...this.options, scope: { ...this.options.scope, namespace } };
  }

  protected sync(namespace: string, subscription: Subscription, items: Stored<T>[]): void {
    this.replace(namespace, items);
    if (subscription.synced) return;
    subscription.synced = true;
    subscription.error = undefined;
    this.#syncListeners.call(namespace);
  }

  protected report(namespace: string, subscription: Subscription, error: unknown): void {
    if (messageOf(subscription.error) === messageOf(error)) return;
    subscription.error = error;
    const fields = { kind: this.options.kind.kind, namespace, error };
    if (error) this.options.log.warn("watch is failing; retrying", fields);
    else this.options.log.info("watch has recovered", fields);
    this.#syncListeners.call(namespace);
  }
}
