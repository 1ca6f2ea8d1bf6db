/** Decides whether a request for pods gets them, is rejected or keeps waiting. It is pure. */

import { limitsOf } from "../../api/defaults.ts";
import { OVER_POD_BUDGET, OVER_QUOTA } from "../../api/protocol.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import type { FunctionState } from "../function/types.ts";
import { strategyOf } from "../strategy/select.ts";
import { isBackingOff } from "./failures.ts";
import { QUOTA_EXCEEDED } from "./resource-quota.ts";
import { podsAllowed, podsFor, startsOf } from "./starts.ts";
import type { Revision, ScaleAction, ScaleObservation, ScaleRequest } from "./types.ts";

/**
 * How long a blocking condition must last before requests are rejected for it. A router can see a new object
 * before the executor does, and a condition is updated some time after its cause has been fixed.
 */
export const CACHE_LAG_MS = SECOND;

/** Returns the response to a request, or `undefined` if the request should keep waiting. */
export function responseTo<Request extends ScaleRequest>(
  request: Request,
  { observed, failures, blockedSince, rejection }: Revision,
  observation: ScaleObservation,
  now: number,
): ScaleAction<Request> | undefined {
  const { resolved, serving, previousExecutorPods, blockingCondition } = observed;
  const pods = [...serving, ...previousExecutorPods];
  const requested = podsFor(request, resolved);
  if (pods.length >= requested || isLeftToAutoscaler(request, observed))
    return { type: "respond", request, pods };

  const reject = (status: number, message: string) => ({ type: "reject", request, status, message }) as const;
  const rejectFor = ({ reason, message }: ConditionState) =>
    reject(reason === QUOTA_EXCEEDED ? OVER_QUOTA : 424, message);
  const { maxPods = Infinity, startTimeoutMs = 2 * MINUTE } = resolved ? limitsOf(resolved.fn) : {};
  if (requested > maxPods) return reject(429, `The function is at its concurrency of ${maxPods} pods.`);
  const failure = rejection ?? (isBackingOff(failures, now) ? failures?.condition : undefined);
  if (resolved && failure) return rejectFor(failure);
  if (startsOf(observed, observation.starts).length > 0) return undefined;

  if (blockingCondition && hasBeenBlocked(request, blockingCondition, blockedSince, now))
    return rejectFor(blockingCondition);
  if (now - request.since >= startTimeoutMs)
    return reject(
      424,
      `No pod became ready within ${startTimeoutMs / SECOND} s. ${blockingCondition?.message ?? ""}`,
    );
  const isRefused = isOverBudget(request, observed, observation, now);
  return isRefused ? reject(OVER_POD_BUDGET, observation.overBudgetMessage()) : undefined;
}

/**
 * A warm-up waits this long for room for a Deployment's first pod, because the Deployments of the Function's idle
 * versions are deleted only while a request waits. It is longer than a rollback waits before it moves.
 */
const WAIT_FOR_ROOM_MS = 20 * SECOND;

function isOverBudget(
  { isWarmUp, since }: ScaleRequest,
  observed: FunctionState,
  observation: ScaleObservation,
  now: number,
): boolean {
  const { resolved, serving } = observed;
  if (!resolved || podsAllowed(observed, observation) > 0) return false;
  if (serving.length > 0 || !strategyOf(resolved).isAutoscaled) return true;
  // A replica that is starting may be the one that an alias's move takes above the budget.
  return observation.replicas() === 0 && (!isWarmUp || now - since >= WAIT_FOR_ROOM_MS);
}

/** Returns whether the function has its first pod, after which only its autoscaler or a warm-up adds more. */
function isLeftToAutoscaler({ isWarmUp }: ScaleRequest, { resolved, serving }: FunctionState): boolean {
  return !isWarmUp && resolved !== undefined && serving.length > 0 && strategyOf(resolved).isAutoscaled;
}

/** Returns whether a request has been blocked for so long that a stale cache cannot be the cause. */
function hasBeenBlocked(
  request: ScaleRequest,
  { reason }: ConditionState,
  blockedSince: number | undefined,
  now: number,
): boolean {
  if (blockedSince === undefined) return false;
  // Each request waits for its own retry of a ResourceQuota, because the quota may have room by now.
  const since = reason === QUOTA_EXCEEDED ? Math.max(blockedSince, request.since) : blockedSince;
  return now - since >= CACHE_LAG_MS;
}
