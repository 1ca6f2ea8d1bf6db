/**
 * Runs a controller, in the shape of controller-runtime's. The runner owns the work queue, the first list, the check
 * that caches have synced, the status write, backoff and metrics. A controller supplies `reconcile` and its watches.
 */

import type { Logger } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import type { Change } from "./cache.ts";
import type { KubeClient } from "./client.ts";
import { writeStatus, type HasConditions, type StatusUpdate } from "./conditions.ts";
import { controllerMetrics } from "./controller-metrics.ts";
import type { Informer } from "./informer.ts";
import { refOf, type KubeObject, type Ref, type Stored } from "./objects.ts";
import { WorkQueue } from "./work-queue.ts";
import type { WriteRate } from "./write-rate.ts";

export interface ControllerDeps {
  kube: KubeClient;
  log: Logger;
  metrics: Metrics;
}

export interface ReconcileRequest<T extends KubeObject = KubeObject> {
  ref: Ref;
  /** The object from the `for` informer. It is absent if it has been deleted, or if the controller has no `for`. */
  object: Stored<T> | undefined;
  /** Aborts after two minutes, or when the controller stops. */
  signal: AbortSignal;
}

/** What the runner does next. After `undefined`, it does nothing until the key is queued again. */
export type ReconcileResult<T extends KubeObject = KubeObject> =
  | (Partial<StatusUpdate<T>> & {
      /** Reconciles the key again after this time, unless an event does so earlier. */
      requeueAfterMs?: number;
    })
  | undefined;

/** Subscribes to a source of events. For each event, it passes the function that lists the keys to reconcile. */
export type Watch = (onEvent: (toRefs: () => Iterable<Ref>) => void) => void;

type SyncedCache = Pick<Informer<KubeObject>, "isSynced" | "onSyncChange">;

export interface ControllerOptions<T extends KubeObject> {
  /** The `controller` label of its metrics and the `controller` field of its logs. */
  name: string;
  /** The objects to reconcile. Each is queued at the start, when it changes, and when its namespace syncs. */
  for?: Informer<T>;
  /** Returns whether a change in `for` is queued. An object that is listed counts as a creation. Default: all are. */
  predicate?: (change: Change<Stored<T>>) => boolean;
  /** Other caches that `reconcile` reads in the key's namespace. When one syncs, that namespace's objects are queued. */
  dependsOn?: SyncedCache[];
  /** Returns whether the key can be reconciled yet. Default: `for` and `dependsOn` have synced in its namespace. */
  hasSynced?: (ref: Ref) => boolean;
  /** Sources whose events name a namespace, such as the tenant set. An event queues all of that namespace's objects. */
  namespaceWatches?: { onChange(listener: (namespace: string) => void): unknown }[];
  /** Other events that queue keys. See `watch` and `watchSync`. */
  watches?: Watch[];
  /** Returns more keys to queue at the start, such as the owners of objects that may be orphans. */
  initialRefs?: () => Iterable<Ref>;
  /**
   * Makes the cluster match one object, from current state and not from an event. It never runs twice at once for one
   * key. Return conditions for what the user can fix. Throw for anything else, and the key is retried with backoff.
   */
  reconcile: (request: ReconcileRequest<T>) => Promise<ReconcileResult<T>> | ReconcileResult<T>;
  /** How many keys are reconciled at once. Default: 8. */
  workers?: number;
  /** Returns the tenant that a key counts against for fair queuing. Default: its namespace. */
  fairnessKey?: (ref: Ref) => string;
  /** Limits the status writes of each namespace. A key that is over the limit is queued again when there is room. */
  statusWriteRate?: WriteRate;
  /** Set if another controller owns `status.observedGeneration`, and this one only adds conditions. */
  conditionsOnly?: boolean;
}

/** Returns a watch that queues the keys that `toRefs` gives for each change in `source`. */
export function watch<Event extends unknown[]>(
  source: { onChange(listener: (...event: Event) => void): unknown },
  toRefs: (...event: Event) => Iterable<Ref>,
): Watch {
  return (onEvent) => source.onChange((...event) => onEvent(() => toRefs(...event)));
}

/** Returns a watch that queues the keys that `toRefs` gives when a namespace of `cache` syncs, fails or recovers. */
export function watchSync(cache: SyncedCache, toRefs: (namespace: string) => Iterable<Ref>): Watch {
  return (onEvent) => cache.onSyncChange((namespace) => onEvent(() => toRefs(namespace)));
}

export class Controller<T extends KubeObject = KubeObject> {
  readonly #kube: KubeClient;
  readonly #options: ControllerOptions<T>;
  readonly #caches: SyncedCache[];
  readonly #queue: WorkQueue;
  #signal?: AbortSignal;

  constructor({ kube, log, metrics }: ControllerDeps, options: ControllerOptions<T>) {
    const { name, for: informer, dependsOn = [], predicate = () => true, workers, fairnessKey } = options;
    this.#kube = kube;
    this.#options = options;
    this.#caches = informer ? [informer, ...dependsOn] : dependsOn;
    const measure = controllerMetrics(metrics, name, () => this.#queue.depth);
    this.#queue = new WorkQueue({
      log: log.with({ controller: name }),
      workers,
      fairnessKey,
      reconcile: (ref, signal) => measure(() => this.#reconcile(ref, signal)),
    });

    const inNamespace = (namespace: string) => this.#refsOf(informer?.inNamespace(namespace));
    const watches = [
      ...(informer ? [watch(informer, (change) => (predicate(change) ? [refOf(change.object)] : []))] : []),
      ...this.#caches.map((cache) => watchSync(cache, inNamespace)),
      ...(options.namespaceWatches ?? []).map((source) => watch(source, inNamespace)),
      ...(options.watches ?? []),
    ];
    for (const subscribe of watches)
      subscribe((toRefs) => {
        if (this.isRunning) for (const ref of toRefs()) this.enqueue(ref);
      });
  }

  get isRunning(): boolean {
    return this.#signal?.aborted === false;
  }

  /** Reconciles until `signal` aborts, and begins with every object. Call it again when leadership is regained. */
  start(signal: AbortSignal): void {
    const { for: informer, initialRefs } = this.#options;
    this.#signal = signal;
    this.#queue.run(signal, [...(initialRefs?.() ?? []), ...this.#refsOf(informer?.all())]);
  }

  /** Queues a key. It does nothing while the controller is stopped, because `start` queues every object. */
  enqueue(ref: Ref): void {
    this.#queue.add(ref);
  }

  /** Queues a key after a delay. Only the earliest delay is kept, and an earlier reconcile of the key cancels it. */
  enqueueAfter(ref: Ref, delayMs: number): void {
    this.#queue.addAfter(ref, delayMs);
  }

  /**
   * Writes the status of an object of `for`, and returns the object as it is afterwards. Normally `reconcile` returns
   * the status instead. Call this only if the status must be stored before the next step.
   */
  async writeStatus(object: Stored<T>, update: StatusUpdate<T>, signal: AbortSignal): Promise<Stored<T>> {
    const { name, for: informer, statusWriteRate: rate, conditionsOnly } = this.#options;
    if (!informer)
      throw new Error(`The controller ${name} has no "for" informer, so it cannot write a status.`);
    const target = { kube: this.#kube, kind: informer.kind, signal, rate, conditionsOnly };
    const written = await writeStatus<T & HasConditions>(target, object, update.conditions, update.fields);
    // The next reconcile may come before the watch event, and would otherwise write on an old version.
    if (written) informer.updateFromWrite(written);
    return written ?? object;
  }

  async #reconcile(ref: Ref, signal: AbortSignal): Promise<{ requeueAfterMs: number } | undefined> {
    const { for: informer, hasSynced, reconcile } = this.#options;
    if (!(hasSynced?.(ref) ?? this.#caches.every((cache) => cache.isSynced(ref.namespace)))) return undefined;

    const object = informer?.get(ref);
    const { conditions, fields, requeueAfterMs } = (await reconcile({ ref, object, signal })) ?? {};
    // The requeue is set first, so that a status write that fails or is rate-limited does not delay it.
    if (requeueAfterMs !== undefined) this.enqueueAfter(ref, requeueAfterMs);
    if (object && conditions) await this.writeStatus(object, { conditions, fields }, signal);
    return requeueAfterMs === undefined ? undefined : { requeueAfterMs };
  }

  #refsOf(objects: Stored<T>[] = []): Ref[] {
    const { predicate = () => true } = this.#options;
    return objects.filter((object) => predicate({ object, previous: undefined, deleted: false })).map(refOf);
  }
}
