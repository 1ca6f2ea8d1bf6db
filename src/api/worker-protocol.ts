/**
 * Defines how workers are started, stopped and watched. A worker is the process that runs one function in a packed
 * pod. The executor asks the pod's fetcher, and the fetcher asks the supervisor in the runtime container.
 */

/** Set on both containers of a packed pod. The runtime container then runs the supervisor. */
export const WORKERS_VARIABLE = "CLADDING_WORKERS";

/**
 * Is set for a Node.js worker, and lists the kinds of handler for which it warms up. The worker writes its port to
 * `SUPERVISOR_FD`, and later the kinds whose libraries its function needs. It exits when that descriptor is closed.
 */
export const WARM_UP_VARIABLE = "CLADDING_WARM_UP";
export const SUPERVISOR_FD = 3;

export const HANDLER_KINDS = ["fission", "fetch", "express"] as const;

/** The supervisor takes a `WorkerSettings`, and the fetcher a `StartWorkerRequest`. Both return `{ port }`. */
export const START_WORKER_PATH = "/cladding/v1/workers/start";

export interface WorkerSettings {
  /** The function's name, a dot, and the worker's id. */
  name: string;
  /** In bytes. The supervisor ends a worker that uses more. */
  memoryLimit?: number;
  /** The limit of the runtime container. Near it, the supervisor ends the largest worker. */
  podMemoryLimit?: number;
}

export interface StartWorkerRequest {
  worker: WorkerSettings;
  /** A pod takes only the workers of one group, and responds 409 to any other. */
  group: string;
  /** Workers with the same key share the fetched code. */
  codeKey: string;
}

/** Takes a `StopWorkerRequest`, and responds at once. */
export const STOP_WORKER_PATH = "/cladding/v1/workers/stop";

export interface StopWorkerRequest {
  name: string;
  /** The time between SIGTERM and SIGKILL. */
  graceSeconds: number;
}

/** Takes `{ waitMs }`, and returns a `WorkerReport` after that time, or as soon as a worker exits. */
export const WORKER_REPORT_PATH = "/cladding/v1/workers/report";

export interface WorkerUsage {
  memoryBytes: number;
  /** The average since the last report. */
  cpuCores: number;
}

export interface WorkerReport {
  /** The workers that have not exited. One that has been told to stop is listed until it exits. */
  workers: (WorkerUsage & { name: string; port: number; isStopping: boolean })[];
}

export const WORKER_NAME = /^([a-z0-9][-a-z0-9]{0,62})\.([0-9a-f]{6})$/;

const JSON_START = '{"';

/** Adds a worker's name to a line of its log. A JSON object gets it as a field, so that collectors can parse the line. */
export function withWorkerName(line: string, name: string): string {
  return line.startsWith(JSON_START) ? `{"claddingWorker":"${name}",${line.slice(1)}` : `${name} | ${line}`;
}

/** Reverses `withWorkerName`. */
export function splitWorkerName(line: string): { name: string; text: string } | undefined {
  const [prefix, inJson, name = inJson] =
    /^(?:\{"claddingWorker":"([-.\w]+)",|([-.\w]+) \|(?: |$))/.exec(line) ?? [];
  if (!prefix || !name || !WORKER_NAME.test(name)) return undefined;
  return { name, text: (inJson ? "{" : "") + line.slice(prefix.length) };
}
