/** A cache of function pods that also holds the workers of the packed ones. The executor and the router both use it. */

import { isDeepStrictEqual } from "node:util";
import type { Pod } from "kubernetes-types/core/v1.js";
import type { Logger } from "../base/log.ts";
import { Cache } from "../kube/cache.ts";
import type { Informer } from "../kube/informer.ts";
import { isDeleting, refOf } from "../kube/objects.ts";
import type { FunctionPod } from "./function-pods.ts";
import { Annotation } from "./names.ts";
import { isWorker, ofPod, podRefOf, workersOf } from "./workers.ts";

export class PodCache extends Cache<Pod> {
  /** It holds only the real pods. */
  readonly informer: Informer<Pod>;
  readonly #workersByPod = this.index((pod) => (isWorker(pod) ? [ofPod(pod.metadata.uid)] : []));
  readonly #assumedWorkers = new WeakSet<FunctionPod>();

  constructor(informer: Informer<Pod>, log: Logger) {
    super(log);
    this.informer = informer;
    informer.onChange(({ object, deleted }) => {
      if (!deleted) this.put(object);
      this.#updateWorkers(object, deleted);
      if (deleted) this.remove(this.get(refOf(object)));
    });
  }

  /** Returns a packed pod's workers, including those that are assumed. */
  workersIn({ metadata }: FunctionPod): FunctionPod[] {
    return this.#workersByPod(metadata.uid);
  }

  /** Returns the pod of a worker, or the latest version of a pod. */
  podOf(worker: FunctionPod): FunctionPod | undefined {
    const pod = this.get(podRefOf(worker));
    return pod?.metadata.uid === ofPod(worker.metadata.uid) ? pod : undefined;
  }

  isSynced(namespace: string): boolean {
    return this.informer.isSynced(namespace);
  }

  override updateFromWrite(pod: FunctionPod): void {
    this.informer.updateFromWrite(pod);
  }

  /** An assumed worker stays through other changes of its pod, such as the start of another worker. */
  override assume(pod: FunctionPod): () => void {
    if (!isWorker(pod)) return this.informer.assume(pod);
    if (this.get(refOf(pod))) return () => undefined;
    this.#assumedWorkers.add(pod);
    this.put(pod);
    return () => void (this.get(refOf(pod)) === pod && this.remove(pod));
  }

  override isAssumed(pod: FunctionPod): boolean {
    return this.#assumedWorkers.has(pod) || this.informer.isAssumed(pod);
  }

  #updateWorkers(pod: FunctionPod, deleted: boolean): void {
    const workers = deleted ? [] : workersOf(pod);
    const isEnding = deleted || isDeleting(pod) || pod.metadata.annotations?.[Annotation.drainUntil];
    for (const worker of workers) {
      const cached = this.get(refOf(worker));
      if (!cached || this.isAssumed(cached) || hasChanged(cached, worker)) this.put(worker);
    }
    const uids = new Set(workers.map(({ metadata }) => metadata.uid));
    for (const cached of this.workersIn(pod))
      if (!uids.has(cached.metadata.uid) && (isEnding || !this.isAssumed(cached))) this.remove(cached);
  }
}

/** A worker keeps its resourceVersion while only other workers of its pod change. */
function hasChanged(before: FunctionPod, after: FunctionPod): boolean {
  const { resourceVersion } = before.metadata;
  return !isDeepStrictEqual(before, { ...after, metadata: { ...after.metadata, resourceVersion } });
}
