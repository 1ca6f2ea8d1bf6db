/** Decides whether a packed pod has room, and which workers should move to another pod. It does no I/O. */

import { functionOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import type { WorkerUsage } from "../../api/worker-protocol.ts";
import { sumOf } from "../../base/data.ts";
import { GIB, MIB } from "../../base/streams.ts";
import { limitOf } from "./groups.ts";

export const MAX_WORKERS = 40;

/** What counts as all of a pod's memory and CPU if the Environment sets no limit. */
const DEFAULT_CAPACITY = { memoryBytes: 2 * GIB, cpuCores: 1 };

/** What a worker is taken to use until its pod has reported on it. */
const NEW_WORKER: WorkerUsage = { memoryBytes: 32 * MIB, cpuCores: 0 };

/** Shares of a pod's capacity. The gaps between them keep a worker from moving back and forth. */
const SHARE = { mergeUpTo: 0.45, takeUpTo: 0.65, relieveFrom: 0.75 };

export interface PackedPod {
  pod: FunctionPod;
  workers: { worker: FunctionPod; usage?: WorkerUsage }[];
}

/** Returns the shares of a pod's capacity that these workers use, with some more that are about to start. */
function loadOf(workers: PackedPod["workers"], env: Environment, more = 0) {
  const total = (of: keyof WorkerUsage) =>
    sumOf(workers, ({ usage = NEW_WORKER }) => usage[of]) + more * NEW_WORKER[of];
  return {
    count: (workers.length + more) / MAX_WORKERS,
    memory: total("memoryBytes") / (limitOf(env, "memory") ?? DEFAULT_CAPACITY.memoryBytes),
    cpu: total("cpuCores") / (limitOf(env, "cpu") ?? DEFAULT_CAPACITY.cpuCores),
  };
}

/** Returns how many more workers fit in a pod. An empty pod takes one, however small its limit is. */
export function freeWorkers({ workers }: PackedPod, env: Environment): number {
  let free = Number(workers.length === 0);
  const fits = ({ count, memory }: ReturnType<typeof loadOf>) => count <= 1 && memory <= SHARE.takeUpTo;
  while (fits(loadOf(workers, env, free + 1))) free++;
  return free;
}

export function isBusy({ workers }: PackedPod, env: Environment): boolean {
  return loadOf(workers, env).cpu > SHARE.takeUpTo;
}

/** Returns the worker that should leave a pod whose memory or CPU is used up. A pod with no CPU limit cannot use up its CPU. */
export function workerToMove({ workers }: PackedPod, env: Environment): FunctionPod | undefined {
  const { memory, cpu } = loadOf(workers, env);
  const short =
    memory > SHARE.relieveFrom ? "memoryBytes" : cpu > SHARE.relieveFrom && limitOf(env, "cpu") && "cpuCores";
  if (!short || workers.length < 2) return undefined;
  const [first, second] = workers.toSorted((a, b) => (b.usage?.[short] ?? 0) - (a.usage?.[short] ?? 0));
  // A function that is the only busy one would fill any other pod too.
  const isAlone = short === "cpuCores" && (second?.usage?.cpuCores ?? 0) < (first?.usage?.cpuCores ?? 0) / 10;
  return isAlone ? undefined : first?.worker;
}

/** Returns the pod of a group whose workers all fit in another. A function keeps its workers in different pods. */
export function podToEmpty(pods: PackedPod[], env: Environment): FunctionPod | undefined {
  const inUse = pods
    .filter(({ workers }) => workers.length > 0)
    .sort((a, b) => a.workers.length - b.workers.length);
  const fitTogether = (workers: PackedPod["workers"]) => {
    const { count, memory, cpu } = loadOf(workers, env);
    const functions = new Set(workers.map(({ worker }) => functionOf(worker)?.name));
    return (
      functions.size === workers.length &&
      count <= SHARE.relieveFrom &&
      Math.max(memory, cpu) <= SHARE.mergeUpTo
    );
  };
  return inUse.find((from) =>
    inUse.some((to) => to !== from && fitTogether([...from.workers, ...to.workers])),
  )?.pod;
}
