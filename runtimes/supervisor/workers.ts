/** Keeps a pod's workers: it has a spare one ready, stops them on request, and ends those that use too much memory. */

import { EventEmitter, once } from "node:events";
import {
  withWorkerName,
  type StopWorkerRequest,
  type WorkerReport,
  type WorkerSettings,
} from "../../src/api/worker-protocol.ts";
import { formatBytes } from "../../src/base/streams.ts";
import { SECOND } from "../../src/base/time.ts";
import type { Launcher, WorkerProcess } from "./launch.ts";
import { copyOutput } from "./output.ts";
import { cpuSecondsOf, memoryOf } from "./usage.ts";

/** The start of the next spare worker would compete for CPU with a function's load and its first request. */
const SPARE_DELAY_MS = 100;

/** The kernel would end the whole container at its limit, so the supervisor acts before that, and checks more often. */
const POD_MEMORY_SHARE = 0.85;
const MEMORY_CHECK_MS = { withPodLimit: 25, otherwise: 250 };

interface Worker extends Omit<WorkerProcess, "port"> {
  port: number;
  /** It is absent while the worker is spare. */
  settings?: WorkerSettings;
  hasExited?: boolean;
  isStopping?: boolean;
  lastCpu: { seconds: number; at: number };
}

export class Workers {
  readonly #launch: Launcher;
  /** By name. One that has exited stays until it is stopped, because routers may still send requests to its port. */
  readonly #named = new Map<string, Worker>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  #spare?: Promise<Worker>;
  #spareTimer?: NodeJS.Timeout;
  #memoryTimer?: NodeJS.Timeout;
  #hasUnreportedExit = false;

  constructor(launch: Launcher) {
    this.#launch = launch;
  }

  get #running(): Worker[] {
    return [...this.#named.values()].filter(({ hasExited }) => !hasExited);
  }

  async startSpare(): Promise<void> {
    await (this.#spare ??= this.#start(true));
  }

  /** Gives the spare worker to a function, and returns its port. */
  async assign(settings: WorkerSettings): Promise<number> {
    const spare = this.#spare;
    this.#spare = undefined;
    clearTimeout(this.#spareTimer);
    let worker = (await spare?.catch(() => undefined)) ?? (await this.#start());
    while (worker.hasExited || [...this.#named.values()].some(({ port }) => port === worker.port)) {
      kill(worker);
      worker = await this.#start();
    }
    this.#named.set(settings.name, Object.assign(worker, { settings }));
    if (!this.#memoryTimer) this.#checkMemory();
    clearTimeout(this.#spareTimer);
    this.#spareTimer = setTimeout(() => void this.startSpare().catch(() => undefined), SPARE_DELAY_MS);
    return worker.port;
  }

  stop({ name, graceSeconds }: StopWorkerRequest): void {
    const worker = this.#named.get(name);
    if (!worker) return;
    if (!worker.isStopping) send(worker, worker.pid, "SIGTERM");
    worker.isStopping = true;
    const timer = setTimeout(() => kill(worker), graceSeconds * SECOND);
    void worker.exited.then(() => {
      clearTimeout(timer);
      // Its port stays reserved for as long as the router's view of the pod can be behind.
      setTimeout(() => this.#named.delete(name), 30 * SECOND);
    });
  }

  /** Resolves when every worker has finished its requests. The kubelet sets the deadline. */
  async stopAll(): Promise<void> {
    for (const name of this.#named.keys()) this.stop({ name, graceSeconds: 1e6 });
    const closed = (worker: Worker) =>
      [worker.stdout, worker.stderr].filter(({ closed }) => !closed).map((each) => once(each, "close"));
    await Promise.allSettled(this.#running.map(({ exited }) => exited));
    const flushed = Promise.allSettled([...this.#named.values()].flatMap(closed));
    await Promise.race([flushed, once(AbortSignal.timeout(SECOND), "abort")]);
  }

  killAll(): void {
    this.#running.forEach(kill);
  }

  async report(waitMs: number): Promise<WorkerReport> {
    if (waitMs > 0 && !this.#hasUnreportedExit)
      await once(this.#events, "exit", { signal: AbortSignal.timeout(waitMs) }).catch(() => undefined);
    if (waitMs > 0) this.#hasUnreportedExit = false;
    const workers = this.#running.map((worker) => {
      const { pid, port, settings, isStopping = false, lastCpu } = worker;
      const cpu = { seconds: cpuSecondsOf(pid), at: performance.now() };
      if (waitMs > 0) worker.lastCpu = cpu;
      // A shorter time would show the start of a process as a busy one.
      const cpuCores = (cpu.seconds - lastCpu.seconds) / Math.max((cpu.at - lastCpu.at) / SECOND, 5);
      return { name: settings?.name ?? "", port, isStopping, memoryBytes: memoryOf(pid), cpuCores };
    });
    return { workers };
  }

  async #start(isSpare = false): Promise<Worker> {
    const started = await this.#launch(isSpare);
    const worker: Worker = { ...started, port: 0, lastCpu: { seconds: 0, at: performance.now() } };
    for (const stream of ["stdout", "stderr"] as const)
      copyOutput(started[stream], process[stream], () => worker.settings?.name);
    void started.exited.then((cause) => {
      kill(worker);
      worker.hasExited = true;
      if (worker.isStopping || !worker.settings) return;
      log(worker, `The worker has ended with ${cause}. The next request starts a new one.`);
      this.#hasUnreportedExit = true;
      this.#events.emit("exit");
    });
    worker.port = await started.port;
    return worker;
  }

  #checkMemory(): void {
    const sizes = this.#running.map((worker) => ({ worker, bytes: memoryOf(worker.pid) }));
    const [largest] = sizes.sort((a, b) => b.bytes - a.bytes);
    const { podMemoryLimit } = largest?.worker.settings ?? {};
    for (const { worker, bytes } of sizes) {
      const { memoryLimit = Infinity } = worker.settings ?? {};
      if (bytes > memoryLimit)
        end(worker, `more than its limit of ${formatBytes(memoryLimit)}. Raise the function's --maxmemory`);
    }
    const total = sizes.reduce((sum, { bytes }) => sum + bytes, 0);
    if (largest && sizes.length > 1 && podMemoryLimit && total > podMemoryLimit * POD_MEMORY_SHARE)
      end(
        largest.worker,
        `${formatBytes(largest.bytes)}, which is the most in a pod that is almost full. Raise the Environment's --maxmemory`,
      );
    const waitMs = MEMORY_CHECK_MS[podMemoryLimit && sizes.length > 1 ? "withPodLimit" : "otherwise"];
    this.#memoryTimer = largest && setTimeout(() => this.#checkMemory(), waitMs);
  }
}

function end(worker: Worker, problem: string): void {
  log(worker, `Out of memory: the function uses ${problem}, or fix its leak.`);
  kill(worker);
}

/** Kills the worker and the processes that it has started. */
function kill(worker: Worker): void {
  send(worker, -worker.pid, "SIGKILL");
}

function send({ hasExited }: Worker, pid: number, signal: NodeJS.Signals): void {
  try {
    if (!hasExited) process.kill(pid, signal);
  } catch {
    // It has exited just now.
  }
}

function log({ settings }: Worker, text: string): void {
  process.stderr.write(`${withWorkerName(text, settings?.name ?? "")}\n`);
}
