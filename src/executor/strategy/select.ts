/** Chooses the `ExecutorStrategy` for a function. */

import { limitsOf, packsFunctions, sharesPods } from "../../api/defaults.ts";
import { isShared, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import type { ResolvedFunction, ResolvedRuntimeFunction } from "../function/types.ts";
import { deploymentStrategy } from "./deployment.ts";
import { packedStrategy } from "./packed.ts";
import { poolStrategy } from "./pool.ts";
import { sharedStrategy } from "./shared.ts";
import type { ExecutorStrategy, Specialization } from "./strategy.ts";

/** Returns the strategy that starts the function's new pods. */
export function strategyOf({ fn, env }: ResolvedFunction): ExecutorStrategy {
  const { executor, onceOnly } = limitsOf(fn);
  if (executor !== "poolmgr" || !env) return deploymentStrategy;
  if (packsFunctions(env)) return packedStrategy;
  return sharesPods(env) && !onceOnly ? sharedStrategy : poolStrategy;
}

/**
 * Returns the strategy for pods that the function has already. It works even if the Function no longer
 * resolves.
 */
export function strategyOfPods(fn: Fn, pods: FunctionPod[]): ExecutorStrategy {
  if (limitsOf(fn).executor !== "poolmgr") return deploymentStrategy;
  return pods.some(isShared) ? sharedStrategy : poolStrategy;
}

/** Returns how the function is loaded into a pool pod. It throws for a function that does not use a pool. */
export function specializationOf(resolved: ResolvedRuntimeFunction): Specialization {
  const specialization = strategyOf(resolved).specialization?.(resolved);
  if (!specialization) throw new Error(`Function ${resolved.fn.metadata.name} does not use a pool.`);
  return specialization;
}
