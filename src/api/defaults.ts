/** What the fields of a spec mean once zero values and defaults have been taken into account. */
import { LONGEST_TIMER_MS, SECOND } from "../base/time.ts";
import type { Archive, Environment, Fn, HttpTrigger } from "./kinds.ts";

export type ExecutorType = "poolmgr" | "newdeploy" | "container";

export interface FunctionLimits {
  executor: ExecutorType;
  /** Takes the place of `requestTimeoutMs`. A `maxMs` of 0 is no limit. */
  streaming?: { idleMs: number; maxMs: number };
  requestTimeoutMs: number;
  idleTimeoutMs: number;
  /** For a whole cold start: waiting for a warm pod, fetching the code and loading it. */
  startTimeoutMs: number;
  maxPods: number;
  requestsPerPod: number;
  retainPods: number;
}

const positiveOr = (value: number | undefined, fallback: number) => (value && value > 0 ? value : fallback);
const toMs = (seconds: number) => Math.min(seconds * SECOND, LONGEST_TIMER_MS);

export function limitsOf(fn: Fn): FunctionLimits {
  const { spec } = fn;
  return {
    executor: executorTypeOf(fn),
    streaming: spec.streaming && {
      idleMs: toMs(positiveOr(spec.streaming.idleTimeoutSeconds, 60)),
      maxMs: toMs(positiveOr(spec.streaming.maxDurationSeconds, 0)),
    },
    requestTimeoutMs: toMs(positiveOr(spec.functionTimeout, 60)),
    idleTimeoutMs: toMs(Math.max(spec.idletimeout ?? 120, 0)),
    startTimeoutMs: toMs(Math.max(spec.InvokeStrategy?.ExecutionStrategy?.SpecializationTimeout ?? 0, 120)),
    maxPods: positiveOr(spec.concurrency, 500),
    requestsPerPod: positiveOr(spec.requestsPerPod, 1),
    retainPods: positiveOr(spec.retainPods, 0),
  };
}

export function executorTypeOf({ spec }: Fn): ExecutorType {
  return spec.InvokeStrategy?.ExecutionStrategy?.ExecutorType || "poolmgr";
}

export function packageNameOf({ spec }: Fn): string {
  return spec.package.packageref?.name ?? "";
}

export function poolSizeOf({ spec }: Environment): number {
  return spec.version < 3 ? 3 : (spec.poolsize ?? 0);
}

export function hasContent(archive: Archive | undefined): archive is Archive {
  return Boolean(archive?.literal || archive?.url || archive?.oci);
}

export function methodsOf({ spec }: HttpTrigger): string[] {
  return [...new Set([...(spec.methods ?? []), ...(spec.method ? [spec.method] : [])])];
}

/** The Functions that a trigger calls, each with its share of the traffic. */
export function targetsOf({ spec: { functionref } }: HttpTrigger): { name: string; weight: number }[] {
  if (functionref.type === "name") return [{ name: functionref.name ?? "", weight: 1 }];
  return Object.entries(functionref.functionweights ?? {}).map(([name, weight]) => ({
    name,
    weight: Math.max(weight, 0),
  }));
}
