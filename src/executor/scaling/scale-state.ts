import { limitsOf } from "../../api/defaults.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { OVER_QUOTA } from "../../api/protocol.ts";
import { HttpError } from "../../base/http-server.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { QUOTA_EXCEEDED } from "./resource-quota.ts";
import type { Situation } from "../function/observe.ts";

export interface Waiter {
  pods: number;
  since: number;
  cause?: TraceContext;
  settle(outcome: FunctionPod[] | HttpError): void;
}

/** What we hold in memory for a Function. A successor needs none of it: routers ask again. */
export interface Progress {
  waiters: Set<Waiter>;
  starting: number;
  /** Since when something has stood in the way that only a person can mend. */
  blockedSince?: number;
  /** Since when calls have waited on a pod that is loading a revision which has never loaded. */
  loading?: { revision: string; since: number };
  failure?: { revision: string; count: number; retryAt: number; verdict?: ConditionState };
  timer?: NodeJS.Timeout;
  /** The same for the code that last loaded. It has the same `waiters`. */
  ofFallback?: Progress;
}

/** A router can hear of a new object a moment before we do, and conditions trail their causes, so no obstacle is believed at once. */
export const CACHE_LAG_MS = SECOND;

/** Why a waiter should wait no longer, if it should not. */
export function refusal(
  { pods, since }: Waiter,
  { failure, starting, blockedSince = Infinity }: Progress,
  situation: Situation,
): HttpError | undefined {
  const { plan, obstacle } = situation;
  const now = performance.now();
  const { maxPods = Infinity, startTimeoutMs = 2 * MINUTE } = plan ? limitsOf(plan.fn) : {};

  if (pods > maxPods) return new HttpError(429, `The function is at its concurrency of ${maxPods} pods.`);
  if (failure?.verdict && plan && now < failure.retryAt) return asError(failure.verdict);
  if (starting > 0) return undefined;
  // A quota is tried again for each waiter, since there may be room by now.
  const believedAt =
    (obstacle?.reason === QUOTA_EXCEEDED ? Math.max(blockedSince, since) : blockedSince) + CACHE_LAG_MS;
  if (obstacle && now >= believedAt) return asError(obstacle);
  if (now - since < startTimeoutMs) return undefined;
  return new HttpError(
    424,
    `No pod became ready within ${startTimeoutMs / SECOND} s. ${obstacle?.message ?? ""}`,
  );
}

function asError({ reason, message }: ConditionState): HttpError {
  return new HttpError(reason === QUOTA_EXCEEDED ? OVER_QUOTA : 424, message);
}
