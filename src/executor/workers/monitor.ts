/**
 * Keeps a request open to each packed pod, which responds when a worker exits and otherwise every few seconds. The
 * monitor retires the workers that have exited, stops those that have no record, and keeps what each one uses.
 */

import { isRoutable, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { WorkerReport } from "../../api/worker-protocol.ts";
import { isPackedPod, workerNameOf } from "../../api/workers.ts";
import { throttled, type Logger } from "../../base/log.ts";
import { MINUTE, onAbort, SECOND, sleepOrAbort } from "../../base/time.ts";
import { refOf } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { MAX_STOP_MS, type PodLifecycle } from "../pool/pod-lifecycle.ts";
import type { Scaler } from "../scaling/scaler.ts";
import type { WorkerClient } from "./client.ts";

const REPORT_INTERVAL_MS = 5 * SECOND;

/** A router may use a worker for 10 seconds after a leader has crashed before it could write the record. */
const UNRECORDED_GRACE_MS = 15 * SECOND;

interface MonitorDeps {
  caches: ExecutorCaches;
  lifecycle: PodLifecycle;
  client: WorkerClient;
  log: Logger;
}

type Leader = { scaler: Pick<Scaler, "isStarting">; signal: AbortSignal };

export class WorkerMonitor {
  readonly #deps: MonitorDeps;
  readonly #warn: ReturnType<typeof throttled>;
  /** The UIDs of the pods that are being watched. */
  readonly #watched = new Set<string>();
  #leader?: Leader;

  constructor(deps: MonitorDeps) {
    this.#deps = deps;
    this.#warn = throttled(deps.log, MINUTE);
    deps.caches.pods.onChange(({ object }) => void this.#watch(object));
  }

  onStartedLeading(leader: Leader): void {
    this.#leader = leader;
    onAbort(leader.signal, () => (this.#leader = undefined));
    for (const pod of this.#deps.caches.pods.all()) void this.#watch(pod);
  }

  async #watch(first: FunctionPod): Promise<void> {
    const [{ pods, workerUsage }, { uid }] = [this.#deps.caches, first.metadata];
    if (!isPackedPod(first) || this.#watched.has(uid)) return;
    this.#watched.add(uid);
    const unrecordedSince = new Map<string, number>();
    for (
      let pod = pods.podOf(first), waitMs = 0;
      this.#leader && pod && isRoutable(pod);
      pod = pods.podOf(first)
    ) {
      const { signal } = this.#leader;
      const pauseMs = await this.#check(pod, waitMs, unrecordedSince, this.#leader).then(
        () => 10,
        (error: unknown) => {
          const latest = pods.podOf(first);
          if (!signal.aborted && latest && isRoutable(latest))
            this.#warn(first.metadata.namespace ?? "", "cannot get a report on a pod's workers", {
              ...refOf(first),
              error,
            });
          return SECOND;
        },
      );
      waitMs = pauseMs < SECOND ? REPORT_INTERVAL_MS : 0;
      await sleepOrAbort(pauseMs, signal);
    }
    this.#watched.delete(uid);
    workerUsage.delete(uid);
  }

  async #check(
    pod: FunctionPod,
    waitMs: number,
    unrecordedSince: Map<string, number>,
    { scaler, signal }: Leader,
  ) {
    const { caches, client, lifecycle } = this.#deps;
    const ask = async (ms: number) => {
      // Only a worker that was known before the request is certain to be in the report if it runs.
      const known = caches.pods.workersIn(pod);
      const running = new Map((await client.report(pod, ms, signal)).map((each) => [each.name, each]));
      const isMissing = (worker: FunctionPod) =>
        stateOf(worker) === "serving" && !running.has(workerNameOf(worker));
      await Promise.all(known.filter(isMissing).map((worker) => lifecycle.retire(worker, signal)));
      return { running, isComplete: !caches.pods.workersIn(pod).some(isMissing) };
    };
    const { running, isComplete } = await ask(waitMs);
    caches.workerUsage.set(pod.metadata.uid, running);
    if (!isComplete) await ask(0);

    const recorded = new Set(caches.pods.workersIn(pod).map(workerNameOf));
    const isUnrecorded = ({ name, isStopping }: WorkerReport["workers"][number]) =>
      !isStopping && !recorded.has(name);
    const names = [...running.values()].filter(isUnrecorded).map(({ name }) => name);
    for (const name of unrecordedSince.keys()) if (!names.includes(name)) unrecordedSince.delete(name);
    for (const name of names) {
      const since = unrecordedSince.get(name) ?? performance.now();
      unrecordedSince.set(name, since);
      if (
        performance.now() - since > UNRECORDED_GRACE_MS &&
        !scaler.isStarting(pod, name.replace(/\..*/, ""))
      )
        await client.stop(pod, { name, graceSeconds: MAX_STOP_MS / SECOND }, signal);
    }
  }
}
