/** Decides how many pods a function's queue needs, and which queued requests an executor error rejects. It does no I/O. */

import { requestsPerPodOf, type FunctionLimits } from "../../api/defaults.ts";
import { SECOND } from "../../base/time.ts";
import type { RouterFailure } from "../server/failures.ts";
import type { Backend } from "./backend.ts";

const MAX_SCALE_REQUESTS = 16;

/** How long a request waits for a busy pod when the tenant's budget or quota allows no further pod. */
export const OVER_LIMIT_WAIT_MS = SECOND;

/** How long the executor may be unavailable. A standby executor takes over in less time. */
const EXECUTOR_TIMEOUT_MS = 30 * SECOND;

export interface ScaleError {
  failure: RouterFailure;
  /** With `executor_unavailable`: the time since the first such failure in a row. */
  unavailableForMs?: number;
}

type Pods = readonly Pick<Backend, "hasBuiltInRuntime">[];

/**
 * Returns how many requests the function's next pod will take, or `undefined` if only the executor can tell.
 * The router does not watch Environments, so it knows of a built-in runtime only from the function's pods.
 */
export function requestsPerNewPod(limits: FunctionLimits, pods: Pods): number | undefined {
  const areBuiltIn = pods.length > 0 && pods.every(({ hasBuiltInRuntime }) => hasBuiltInRuntime);
  return areBuiltIn ? requestsPerPodOf(limits, true) : limits.requestsPerPod;
}

/** Returns how many pods the router asks the executor for, including those that it has. */
export function desiredPods(limits: FunctionLimits, pods: Pods, queued: number): number {
  const more = Math.min(Math.ceil(queued / (requestsPerNewPod(limits, pods) ?? 1)), MAX_SCALE_REQUESTS);
  return Math.min(pods.length + more, limits.maxRequestedPods);
}

/** Returns how long a request must have been queued for `error` to reject it, or `undefined` if it rejects none. */
export function rejectAfterMs(
  { failure, unavailableForMs }: ScaleError,
  { isCountedCentrally, onceOnly }: FunctionLimits,
  hasUsablePod: boolean,
): number | undefined {
  // An existing pod serves the queue in time, unless the pod is single-use or no executor can give out its permits.
  const isBlocked = isCountedCentrally && (onceOnly || unavailableForMs !== undefined);
  const isQueueMoving = hasUsablePod && !isBlocked;
  if (isOverTenantLimit(failure)) return isQueueMoving ? OVER_LIMIT_WAIT_MS : 0;
  const isPermanent =
    failure.reason === "specialization_failed" || (unavailableForMs ?? 0) > EXECUTOR_TIMEOUT_MS;
  return isPermanent && !isQueueMoving ? 0 : undefined;
}

export function isOverTenantLimit({ reason }: RouterFailure): boolean {
  return reason === "budget_exceeded" || reason === "quota_exceeded";
}
