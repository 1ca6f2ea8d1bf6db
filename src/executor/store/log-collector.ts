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
import { getOrCreate } from "../../base/data.ts";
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
import type { LogOutbox } from "./log-outbox.ts";

const SWEEP_INTERVAL_MS = 5 * MINUTE;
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
  version?: string;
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
      return Promise.all(this.#caches.pods.all().map((pod) => limit(() => this.#readAll(pod))));
    });
  }

  /** The kubelet can remove a log soon after the pod's deletion. */
  async beforeDeletion(pod: FunctionPod): Promise<void> {
    await withDeadline(MINUTE, undefined, (done) =>
      Promise.race([this.#readAll(pod), sleepOrAbort(MAX_DELETION_DELAY_MS, done)]),
    );
  }

  #onChange(pod: FunctionPod): void {
    const { handled } = this.#stateOf(pod) ?? {};
    if (!handled) return;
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
    if (names.length === 0 || !this.#caches.pods.get(refOf(pod))) return this.#pods.get(pod.metadata.uid);
    const state = getOrCreate(this.#pods, pod.metadata.uid, (): PodState => ({
      readUntil: new Map(),
      functions: new Set(),
      handled: new Set(),
    }));
    for (const name of names) state.functions.add(name);
    const fn = names.length === 1 ? functions.get({ namespace, name: names[0] ?? "" }) : undefined;
    state.version ??= fn && versionsIn(pod, fn)[0];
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
      const chunk = {
        source: sourceOf(pod, container),
        pod: pod.metadata.name,
        functions: [...state.functions],
        version: state.version,
      };
      if (pending.length > 0) await this.#outbox.add(store, { ...chunk, lines: pending.splice(0) });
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

function sourceOf({ metadata }: FunctionPod, container: string): string {
  return `${metadata.uid}/${container}`;
}

function containersOf(pod: FunctionPod): ContainerStatus[] {
  return (pod.status?.containerStatuses ?? []).filter(
    ({ name, containerID }) => containerID && name !== FETCHER_CONTAINER,
  );
}
