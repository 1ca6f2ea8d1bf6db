/** Writes the annotations that record a packed pod's workers. */

import type { FunctionPod } from "../../api/function-pods.ts";
import { WORKER_PREFIX } from "../../api/names.ts";
import type { PodCache } from "../../api/pod-cache.ts";
import { recordOf, workerIdOf, type WorkerRecord } from "../../api/workers.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import { refOf } from "../../kube/objects.ts";

/** A merge patch of a pod's or a worker's metadata. A `resourceVersion` is a precondition. */
export interface MetadataPatch {
  resourceVersion?: string;
  labels?: Record<string, string | null | undefined>;
  annotations?: Record<string, string | null>;
  ownerReferences?: object | null;
}

/** Returns false if the pod no longer exists. */
type PatchPod = (pod: FunctionPod, patch: MetadataPatch, signal?: AbortSignal) => Promise<boolean>;

/**
 * The pod's resourceVersion cannot guard a record, because its other workers change it all the time. Only the leader
 * writes records, so it writes each worker's in turn, and checks a precondition against its cache.
 */
export class WorkerRecords {
  readonly #pods: PodCache;
  readonly #patchPod: PatchPod;
  readonly #inTurn = new KeyedLimiter(1);

  constructor(pods: PodCache, patchPod: PatchPod) {
    this.#pods = pods;
    this.#patchPod = patchPod;
  }

  /** Writes the record together with `claim`, which is a change of the pod itself. */
  create(pod: FunctionPod, id: string, record: WorkerRecord, claim: MetadataPatch): Promise<boolean> {
    const annotations = { ...claim.annotations, [WORKER_PREFIX + id]: JSON.stringify(record) };
    // Routers may use the worker already, so the write must finish even if this executor loses the leadership.
    return this.#inTurn.run(`${pod.metadata.uid}/${id}`, () =>
      this.#patchPod(pod, { ...claim, annotations }),
    );
  }

  /** Without `patch`, it removes the record. Returns false if the worker is gone or the precondition has failed. */
  change(worker: FunctionPod, patch: MetadataPatch | undefined, signal?: AbortSignal): Promise<boolean> {
    return this.#inTurn.run(worker.metadata.uid, async () => {
      const [id, pod, latest] = [workerIdOf(worker), this.#pods.podOf(worker), this.#pods.get(refOf(worker))];
      const record = pod && recordOf(pod, id);
      const { resourceVersion = latest?.metadata.resourceVersion, labels, annotations } = patch ?? {};
      if (!record || resourceVersion !== latest?.metadata.resourceVersion) return false;
      const next = patch && {
        labels: merged(record.labels, labels),
        annotations: merged(record.annotations, annotations),
      };
      return this.#patchPod(
        pod,
        { annotations: { [WORKER_PREFIX + id]: next ? JSON.stringify(next) : null } },
        signal,
      );
    });
  }
}

function merged(entries: Record<string, string>, patch: MetadataPatch["labels"] = {}) {
  const changes = Object.entries(patch).filter(([, value]) => value !== undefined);
  return Object.fromEntries(
    [...new Map([...Object.entries(entries), ...changes])].filter(([, value]) => value !== null),
  );
}
