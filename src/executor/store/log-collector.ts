/**
 * Copies the logs of function pods to the state store. It holds no stream open to a running pod. It reads a log before
 * the pod is deleted, while the pod stops, after a container has exited, and otherwise every few minutes.
 */

import type { ContainerStatus } from "kubernetes-types/core/v1.js";
import { functionsIn, type FunctionPod } from "../../api/function-pods.ts";
import { functionRefOf } from "../../api/function-target.ts";
import { parseLogLine } from "../../api/log-lines.ts";
import { FETCHER_CONTAINER } from "../../api/names.ts";
import { storeNameOf } from "../../api/store-protocol.ts";
import { versionsIn } from "../../api/versions/pods.ts";
import { splitWorkerName } from "../../api/worker-protocol.ts";
import { isPackedPod, isWorker, ofPod, workerNameOf } from "../../api/workers.ts";
import { getOrCreate, groupBy } from "../../base/data.ts";
import { createLimiter, KeyedLimiter } from "../../base/limiter.ts";
import { throttled } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { KIB, lines, MIB } from "../../base/streams.ts";
import { MINUTE, onAbort, SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { ignoreStatus, pathOf, withQuery } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type { Chunk, LogOutbox } from "./log-outbox.ts";

const SWEEP_INTERVAL_MS = 5 * MINUTE;
const MAX_REMEMBERED_WORKERS = 500;
const CHUNK_BYTES = 256 * KIB;
const MAX_LINE_LENGTH = 64 * KIB;

/** By default, the kubelet keeps 10 MiB of a log in the file that it serves. */
const MAX_READ_BYTES = 16 * MIB;

/** How long the deletion of a pod waits for its log. */
const MAX_DELETION_DELAY_MS = 2 * SECOND;

interface PodState {
  /** The time of the last line that has been read, by the name of the container. */
  readUntil: Map<string, string>;
  /** A shared pod keeps the lines of functions that have left it. */
  functions: Set<string>;
  /** By the name of a worker, or under "" for any other pod. */
  versions: Map<string, string | undefined>;
  /** The exits and the deletion for which a read has been started. */
  handled: Set<string>;
}

export class LogCollector {
  readonly #context: Pick<Context, "kube" | "log">;
  readonly #caches: ExecutorCaches;
  readonly #outbox: LogOutbox;
  readonly #warn: ReturnType<typeof throttled>;
  readonly #pods = new Map<string, PodState>();
  /** The store skips lines that are older than its last, so one container's reads must not overlap. */
  readonly #oneReadAtATime = new KeyedLimiter(1);
  readonly #readsPerTenant = new KeyedLimiter(32);
  #leaderSignal?: AbortSignal;

  constructor(context: Pick<Context, "kube" | "log">, caches: ExecutorCaches, outbox: LogOutbox) {
    this.#context = context;
    this.#caches = caches;
    this.#outbox = outbox;
    this.#warn = throttled(context.log, MINUTE);
    caches.pods.onChange(({ object, deleted }) =>
      deleted ? this.#pods.delete(object.metadata.uid) : this.#onChange(object),
    );
    // A pod of the live function starts before its version is published.
    caches.functions.onChange(({ object }) =>
      caches.podsOfFunction(refOf(object)).forEach((pod) => this.#stateOf(pod)),
    );
  }

  onStartedLeading(signal: AbortSignal): void {
    const { log } = this.#context;
    this.#leaderSignal = signal;
    onAbort(signal, () => (this.#leaderSignal = undefined));
    for (const pod of this.#caches.pods.all()) this.#onChange(pod);
    const schedule = {
      name: "collect-logs",
      intervalMs: SWEEP_INTERVAL_MS,
      initialDelayMs: SWEEP_INTERVAL_MS,
    };
    void periodic({ ...schedule, log, signal }, () => {
      const limit = createLimiter(4);
      return Promise.all(this.#caches.pods.informer.all().map((pod) => limit(() => this.#readAll(pod))));
    });
  }

  /** The kubelet can remove a log soon after the pod's deletion. */
  async beforeDeletion(pod: FunctionPod): Promise<void> {
    await withDeadline(MINUTE, undefined, (done) =>
      Promise.race([
        this.#readAll(this.#caches.pods.podOf(pod) ?? pod),
        sleepOrAbort(MAX_DELETION_DELAY_MS, done),
      ]),
    );
  }

  #onChange(pod: FunctionPod): void {
    const { handled } = this.#stateOf(pod) ?? {};
    if (!handled || isWorker(pod)) return;
    for (const { name, state, lastState } of containersOf(pod)) {
      const exited = (state?.terminated ?? lastState?.terminated)?.containerID;
      const event = isDeleting(pod) ? `${name} stops` : exited;
      if (!event || handled.has(event)) continue;
      handled.add(event);
      void this.#read(pod, name);
    }
  }

  async #readAll(pod: FunctionPod): Promise<void> {
    if (isDeleting(pod) || !this.#stateOf(pod)) return;
    for (const { name } of containersOf(pod)) await this.#read(pod, name);
  }

  /** Returns `undefined` unless this executor is to store the pod's log. */
  #stateOf(pod: FunctionPod): PodState | undefined {
    const { tenants, functions } = this.#caches;
    const namespace = tenants.tenantOf(namespaceOf(pod));
    const names = functionsIn(pod).map((target) => functionRefOf(target).name);
    if (!this.#leaderSignal || !tenants.get(namespace)?.retention.logs) return undefined;
    const uid = ofPod(pod.metadata.uid);
    if ((names.length === 0 && !isPackedPod(pod)) || !this.#caches.pods.get(refOf(pod)))
      return this.#pods.get(uid);
    const state = getOrCreate(this.#pods, uid, (): PodState => ({
      readUntil: new Map(),
      functions: new Set(),
      versions: new Map(),
      handled: new Set(),
    }));
    for (const name of names) state.functions.add(name);
    const fn = names.length === 1 ? functions.get({ namespace, name: names[0] ?? "" }) : undefined;
    const key = isWorker(pod) ? workerNameOf(pod) : "";
    state.versions.set(key, state.versions.get(key) ?? (fn && versionsIn(pod, fn)[0]));
    // The lines of a worker that has long gone have been read.
    if (state.versions.size > MAX_REMEMBERED_WORKERS)
      state.versions.delete([...state.versions.keys()][0] ?? "");
    return state;
  }

  async #read(pod: FunctionPod, container: string): Promise<void> {
    const state = this.#pods.get(pod.metadata.uid);
    if (!state) return;
    const copy = () =>
      withDeadline(10 * MINUTE, undefined, (signal) => this.#copy(pod, state, container, signal));
    await this.#oneReadAtATime
      .run(sourceOf(pod, container), () => this.#readsPerTenant.run(namespaceOf(pod), copy))
      .catch((error: unknown) =>
        this.#warn(namespaceOf(pod), "cannot read a pod's log", { ...refOf(pod), error }),
      );
  }

  /**
   * Returns the log of a container's previous run, and that of its current one. The current run is requested
   * first, so that a restart between the two requests repeats a run and does not skip one.
   */
  async #openLogs(pod: FunctionPod, container: string, since: string | undefined, signal: AbortSignal) {
    const options = {
      container,
      timestamps: true,
      limitBytes: MAX_READ_BYTES,
      sinceTime: since?.replace(/\.\d+/, ""),
    };
    const open = (query: { previous?: true; follow?: boolean }) => {
      const target = withQuery(pathOf(Pods, refOf(pod), "log"), { ...options, ...query });
      return this.#context.kube.stream({ target, signal }).catch(ignoreStatus(400, 404));
    };
    const current = await open({ follow: isDeleting(pod) });
    return [await open({ previous: true }), current].flatMap((response) => response?.body ?? []);
  }

  async #copy(pod: FunctionPod, state: PodState, container: string, signal: AbortSignal): Promise<void> {
    const { tenants } = this.#caches;
    const namespace = tenants.tenantOf(namespaceOf(pod));
    const store = storeNameOf(namespace, tenants.identities.of(namespace));
    const { readUntil } = state;
    const pending: string[] = [];
    let bytes = 0;
    const send = async () => {
      bytes = 0;
      for (const chunk of chunksOf(pod, container, state, pending.splice(0)))
        await this.#outbox.add(store, chunk);
    };
    // A pod can take minutes to stop, and this executor may exit meanwhile.
    const timer = isDeleting(pod) ? setInterval(() => void send(), SECOND) : undefined;
    try {
      for (const body of await this.#openLogs(pod, container, readUntil.get(container), signal)) {
        const seen = readUntil.get(container) ?? "";
        for await (const line of lines(body)) {
          const { time = "" } = parseLogLine(line.slice(0, 40)) ?? {};
          if (time <= seen) continue;
          // The times of standard output and standard error can be out of order.
          if (time > (readUntil.get(container) ?? "")) readUntil.set(container, time);
          pending.push(line.slice(0, MAX_LINE_LENGTH));
          if ((bytes += line.length) > CHUNK_BYTES) await send();
        }
      }
    } finally {
      clearInterval(timer);
      await send();
    }
  }
}

/** Each worker of a packed pod gets a log of its own, under the name that `workersOf` gives it. */
function chunksOf(
  pod: FunctionPod,
  container: string,
  { functions, versions }: PodState,
  lines: string[],
): Chunk[] {
  const [source, { name }] = [sourceOf(pod, container), pod.metadata];
  if (lines.length === 0) return [];
  if (!isPackedPod(pod))
    return [{ source, pod: name, functions: [...functions], version: versions.get(""), lines }];
  const marked = lines.flatMap((line) => {
    const start = line.indexOf(" ") + 1;
    const { name: worker, text } = splitWorkerName(line.slice(start)) ?? {};
    return worker ? { worker, line: line.slice(0, start) + (text ?? "") } : [];
  });
  return [...groupBy(marked, ({ worker }) => worker)].map(([worker, own]) => {
    const [fn = "", id = ""] = worker.split(".");
    const chunk = {
      source: `${source}/${id}`,
      pod: `${name}/${id}`,
      functions: [fn],
      version: versions.get(worker),
    };
    return { ...chunk, lines: own.map(({ line }) => line) };
  });
}

function sourceOf({ metadata }: FunctionPod, container: string): string {
  return `${metadata.uid}/${container}`;
}

function containersOf(pod: FunctionPod): ContainerStatus[] {
  return (pod.status?.containerStatuses ?? []).filter(
    ({ name, containerID }) => containerID && name !== FETCHER_CONTAINER,
  );
}
