/**
 * Lists a kind and then watches it, and lists again when the watch expires, as client-go's Reflector does.
 */

import type { ManagedFieldsEntry } from "kubernetes-types/meta/v1.js";
import { backoff, jitter, MINUTE, SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import type { Limiter } from "../base/limiter.ts";
import { hasStatus, type KubeClient, type Scope, type Snapshot } from "./client.ts";
import { LAST_APPLIED } from "./metadata.ts";
import type { Kind, KubeObject, Stored } from "./objects.ts";

export interface ListWatchOptions<T extends KubeObject> {
  kube: KubeClient;
  kind: Kind<T>;
  scope?: Scope;
  pageSize?: number;
  /** Limits how many list requests run at once. */
  limiter?: Limiter;
  /**
   * Removes fields that are not needed before an object is cached. `writers` is its removed `managedFields`.
   */
  transform?: (object: Stored<T>, writers: ManagedFieldsEntry[]) => Stored<T>;
}

/** Receives what `listAndWatch` sees. */
export interface ReflectorSink<T> {
  /** Receives a full list. Any other object that the sink holds has been deleted. */
  replace(snapshot: Snapshot<T>): void;
  change(object: T, deleted: boolean): void;
  /** Receives the error while listing or watching fails, and `undefined` when it has recovered. */
  health(error: unknown): void;
}

const WATCH_DURATION_MS = 7 * MINUTE;

export function retryDelayMs(failures: number): number {
  return backoff(failures, 100, 8 * SECOND);
}

export function transformed<T extends KubeObject>(source: ListWatchOptions<T>, object: Stored<T>): Stored<T> {
  const writers = object.metadata.managedFields ?? [];
  delete object.metadata.managedFields;
  // This annotation can hold a Secret's data, even in a metadata-only response.
  delete object.metadata.annotations?.[LAST_APPLIED];
  return source.transform?.(object, writers) ?? object;
}

export function listOnce<T extends KubeObject>(
  source: ListWatchOptions<T>,
  signal: AbortSignal,
): Promise<Snapshot<Stored<T>>> {
  return source.kube.list(source.kind, source.scope, {
    signal,
    pageSize: source.pageSize,
    limiter: source.limiter,
    transform: (item) => transformed(source, item),
  });
}

/** Keeps `sink` up to date with the API server until `signal` aborts. It never rejects. */
export async function listAndWatch<T extends KubeObject>(
  source: ListWatchOptions<T>,
  sink: ReflectorSink<Stored<T>>,
  signal: AbortSignal,
): Promise<void> {
  let resourceVersion: string | undefined;
  let failures = 0;
  let wasExpired = false;

  const watchOnce = async (from: string) => {
    const timeoutSeconds = Math.round(jitter(WATCH_DURATION_MS) / SECOND);
    await withDeadline(timeoutSeconds * SECOND + MINUTE, signal, async (signal) => {
      const options = { resourceVersion: from, timeoutSeconds, signal, onOpen: () => sink.health(undefined) };
      for await (const { type, object } of source.kube.watch(source.kind, source.scope ?? {}, options)) {
        if (signal.aborted) return;
        failures = 0;
        resourceVersion = object.metadata.resourceVersion;
        if (type !== "BOOKMARK") sink.change(transformed(source, object), type === "DELETED");
      }
    });
  };

  while (!signal.aborted) {
    const startedAt = performance.now();
    try {
      if (resourceVersion === undefined) {
        const snapshot = await listOnce(source, signal);
        signal.throwIfAborted();
        sink.replace(snapshot);
        resourceVersion = snapshot.resourceVersion;
      }
      await watchOnce(resourceVersion);
    } catch (error) {
      // 410 means that the version has been compacted. 504 means that it is in the future, as after an etcd
      // restore.
      const expired = hasStatus(error, 410, 504);
      if (expired) resourceVersion = undefined;
      // The server is reachable and the cache is stale, so list again at once. Back off only if this repeats.
      if (expired && !wasExpired) failures = 0;
      wasExpired = expired;
      if (!signal.aborted) sink.health(error);
    }
    // A watch that ends quickly counts as a failure, so that a server that keeps closing watches is not
    // overloaded.
    if (performance.now() - startedAt > MINUTE) failures = 0;
    await sleepOrAbort(retryDelayMs(++failures), signal);
  }
}
