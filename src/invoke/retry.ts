/**
 * Decides when an invocation is retried. A caller describes its rules in a `RetryPolicy`, and has no loop of
 * its own.
 */

import { COMPONENT_HEADER } from "../api/protocol.ts";
import { isSuccess } from "../base/http-client.ts";
import { jitter, SECOND, sleepOrAbort } from "../base/time.ts";
import type { InvokeOutcome } from "./request.ts";

/** A delay that doubles after each failure. */
interface Backoff {
  initialMs: number;
  maxMs: number;
}

export interface RetryPolicy {
  /** Whether a request that was not delivered is sent again until the caller stops. This uses up no retries. */
  retryUntilDelivered: boolean;
  /** The retries after an attempt that may have reached the function. Default: none. */
  retries?: {
    max: number;
    /** More retries that apply only if the router or the pod failed during the request. Default: 0. */
    maxInfra?: number;
    /** Whether a response with a status other than 2xx is retried. An `unknown` outcome always is. */
    onErrorStatus: boolean;
    backoff: Backoff;
  };
}

/** The failures of one invocation so far. */
export interface RetryState {
  /** The attempts that may have reached the function. */
  attempts: number;
  /** How many of those attempts counted against `maxInfra`. */
  infraRetries: number;
  /** The requests that were not delivered since the last such attempt. */
  notDelivered: number;
}

export type RetryDecision = { action: "stop" } | { action: "retry"; delayMs: number; state: RetryState };

export interface RetryOptions {
  policy: RetryPolicy;
  /** Once it aborts, no further attempt starts. An attempt that is in flight continues. */
  stopSignal: AbortSignal;
  /** Receives the outcome of each attempt, except an attempt that ends without a response after `stopSignal`. */
  onOutcome?: (outcome: InvokeOutcome) => void;
}

export interface InvokeResult {
  /** The outcome of the last attempt. */
  outcome: InvokeOutcome;
  /** Whether `stopSignal` ended the invocation before the policy did. */
  wasStopped: boolean;
}

export const NO_FAILURES: RetryState = { attempts: 0, infraRetries: 0, notDelivered: 0 };

const NOT_DELIVERED_BACKOFF: Backoff = { initialMs: SECOND / 10, maxMs: 10 * SECOND };

/** Returns what follows an attempt. It is pure, so the caller adds jitter to the delay. */
export function decideRetry(policy: RetryPolicy, state: RetryState, outcome: InvokeOutcome): RetryDecision {
  if (outcome.result === "notDelivered") {
    if (!policy.retryUntilDelivered) return { action: "stop" };
    const notDelivered = state.notDelivered + 1;
    const delayMs = delayAfter(notDelivered, NOT_DELIVERED_BACKOFF);
    return { action: "retry", delayMs, state: { ...state, notDelivered } };
  }

  const { retries } = policy;
  if (!retries || (outcome.result === "completed" && (isSuccess(outcome) || !retries.onErrorStatus)))
    return { action: "stop" };
  const attempts = state.attempts + 1;
  const usesInfraRetry = isInfraFailure(outcome) && state.infraRetries < (retries.maxInfra ?? 0);
  const infraRetries = state.infraRetries + (usesInfraRetry ? 1 : 0);
  if (attempts - infraRetries > retries.max) return { action: "stop" };
  const delayMs = delayAfter(attempts, retries.backoff);
  return { action: "retry", delayMs, state: { attempts, infraRetries, notDelivered: 0 } };
}

/** Calls `attempt` until the policy or `stopSignal` ends the invocation. */
export async function runAttempts(
  attempt: () => Promise<InvokeOutcome>,
  { policy, stopSignal, onOutcome }: RetryOptions,
): Promise<InvokeResult> {
  for (let state = NO_FAILURES; ;) {
    const outcome = await attempt();
    if (outcome.result !== "completed" && stopSignal.aborted) return { outcome, wasStopped: true };
    onOutcome?.(outcome);
    const decision = decideRetry(policy, state, outcome);
    if (decision.action === "stop") return { outcome, wasStopped: false };
    await sleepOrAbort(jitter(decision.delayMs), stopSignal);
    if (stopSignal.aborted) return { outcome, wasStopped: true };
    state = decision.state;
  }
}

function delayAfter(failures: number, { initialMs, maxMs }: Backoff): number {
  return Math.min(initialMs * 2 ** (failures - 1), maxMs);
}

/** Returns whether the connection failed, either to the router or between the router and the function's pod. */
function isInfraFailure(outcome: InvokeOutcome): boolean {
  if (outcome.result !== "completed") return true;
  return outcome.status === 500 && outcome.headers[COMPONENT_HEADER] === "function";
}
