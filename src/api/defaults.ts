/**
 * Reads the specs of Functions, Environments and HTTPTriggers, with defaults applied to absent and zero
 * values.
 */

import { MAX_TIMER_MS, MINUTE, SECOND } from "../base/time.ts";
import { referencedName } from "./function-target.ts";
import type { Archive, Environment, Fn, HttpTrigger } from "./kinds.ts";
import { Annotation } from "./names.ts";

export type ExecutorType = "poolmgr" | "newdeploy" | "container";

export interface FunctionLimits {
  executor: ExecutorType;
  /** If set, it applies in place of `requestTimeoutMs`. A `maxMs` of 0 means no limit. */
  streaming?: { idleMs: number; maxMs: number };
  requestTimeoutMs: number;
  idleTimeoutMs: number;
  /** The timeout of a whole cold start: waiting for a warm pod, fetching the code and loading it. */
  startTimeoutMs: number;
  maxPods: number;
  /** The most pods that a router asks for. For a Deployment it asks for one, and the autoscaler adds the rest. */
  maxRequestedPods: number;
  /** Whether the pods run a Fission runtime. The pods of a container function run the tenant's own server. */
  hasRuntime: boolean;
  /** It is absent if the function leaves it to the pod's runtime. `requestsPerPodOf` applies that default. */
  requestsPerPod?: number;
  retainPods: number;
  onceOnly: boolean;
  /**
   * Whether the executor enforces `requestsPerPod` for all routers together. Otherwise each router enforces
   * it alone.
   */
  isCountedCentrally: boolean;
}

const positiveOr = <T>(value: number | undefined, fallback: T) => (value && value > 0 ? value : fallback);
const toMs = (seconds: number) => Math.min(seconds * SECOND, MAX_TIMER_MS);

export function limitsOf(fn: Fn): FunctionLimits {
  const { metadata, spec } = fn;
  const executor = executorTypeOf(fn);
  const onceOnly = executor === "poolmgr" && spec.onceOnly === true;
  const maxPods = positiveOr(spec.concurrency, 500);
  const isStrict =
    executor === "poolmgr" && metadata?.annotations?.[Annotation.concurrencyEnforcement] === "strict";
  return {
    executor,
    onceOnly,
    isCountedCentrally: onceOnly || isStrict,
    streaming: spec.streaming && {
      idleMs: toMs(positiveOr(spec.streaming.idleTimeoutSeconds, 60)),
      maxMs: toMs(positiveOr(spec.streaming.maxDurationSeconds, 0)),
    },
    requestTimeoutMs: toMs(positiveOr(spec.functionTimeout, 60)),
    idleTimeoutMs: toMs(Math.max(spec.idletimeout ?? 120, 0)),
    startTimeoutMs: toMs(Math.max(spec.InvokeStrategy?.ExecutionStrategy?.SpecializationTimeout ?? 0, 120)),
    maxPods,
    maxRequestedPods: executor === "poolmgr" ? maxPods : 1,
    hasRuntime: executor !== "container",
    requestsPerPod: onceOnly ? 1 : positiveOr(spec.requestsPerPod, undefined),
    retainPods: positiveOr(spec.retainPods, 0),
  };
}

export const BUILT_IN_REQUESTS_PER_POD = 50;

/** Returns how many requests a pool pod takes at once. Code for Fission's images may rely on getting only one. */
export function requestsPerPodOf({ requestsPerPod }: FunctionLimits, hasBuiltInRuntime: boolean): number {
  return requestsPerPod ?? (hasBuiltInRuntime ? BUILT_IN_REQUESTS_PER_POD : 1);
}

/** The duration that is assumed for a stream with no limit, where a wait for it needs a deadline. */
const UNLIMITED_STREAM_MS = 24 * 60 * MINUTE;

export function maxRequestMs({ streaming, requestTimeoutMs }: FunctionLimits): number {
  return streaming ? streaming.maxMs || UNLIMITED_STREAM_MS : requestTimeoutMs;
}

export function executorTypeOf({ spec }: Fn): ExecutorType {
  return spec.InvokeStrategy?.ExecutionStrategy?.ExecutorType || "poolmgr";
}

export function packageNameOf({ spec }: Fn): string {
  return spec.package.packageref?.name ?? "";
}

/**
 * Matches Fission's language runtimes, which hold only one function. Some reject a second, and others replace
 * the first.
 */
const ONE_FUNCTION_IMAGE = /(^|\/)fission\/(?!workflow)[^/]+-env/;

/** Returns whether the Environment's pooled functions run in packed pods, each in a worker of its own. */
export function packsFunctions({ spec }: Pick<Environment, "spec">): boolean {
  const { name } = spec.runtime;
  return (name === "node" || name === "python") && spec.allowedFunctionsPerContainer !== "single";
}

/**
 * Returns whether all of an Environment's functions are loaded into one process, because its runtime has no workers.
 * Version 1 has only one path for code.
 */
export function sharesPods(env: Environment): boolean {
  const { allowedFunctionsPerContainer, version, runtime } = env.spec;
  const isAble = version >= 2 && !ONE_FUNCTION_IMAGE.test(runtime.image ?? "");
  return allowedFunctionsPerContainer === "infinite" && isAble && !packsFunctions(env);
}

/** The install's defaults for `spec.idletimeout` of an Environment, in seconds. */
export interface SleepSettings {
  builtIn: number;
  image: number;
}

/** Returns how long an Environment's pool and builder may be unused before they shrink to zero. */
export function sleepsAfterMs({ spec }: Environment, { builtIn, image }: SleepSettings): number {
  return (spec.idletimeout ?? (spec.runtime.name ? builtIn : image)) * SECOND || Infinity;
}

export function poolSizeOf(env: Environment): number {
  const { version, poolsize = 0, allowedFunctionsPerContainer } = env.spec;
  if (sharesPods(env)) return 1;
  return version < 3 ? 3 : Math.max(poolsize, Number(allowedFunctionsPerContainer === "infinite"));
}

export function hasContent(archive: Archive | undefined): archive is Archive {
  return Boolean(archive?.literal || archive?.url || archive?.oci);
}

export function methodsOf({ spec }: HttpTrigger): string[] {
  return [...new Set([...(spec.methods ?? []), ...(spec.method ? [spec.method] : [])])];
}

/** Returns the qualified names that a trigger calls, each with its share of the traffic. */
export function targetsOf({ spec: { functionref } }: HttpTrigger): { name: string; weight: number }[] {
  if (functionref.type === "name") return [{ name: referencedName(functionref), weight: 1 }];
  return Object.entries(functionref.functionweights ?? {}).map(([name, weight]) => ({
    name,
    weight: Math.max(weight, 0),
  }));
}
