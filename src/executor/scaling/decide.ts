/**
 * Decides the next scaling steps for one function. It is pure: `Scaler` holds the state and applies the
 * actions.
 */

import { SECOND } from "../../base/time.ts";
import { isLoading } from "../deployment/status.ts";
import type { FunctionState } from "../function/types.ts";
import { strategyOf } from "../strategy/select.ts";
import { QUOTA_EXCEEDED } from "./resource-quota.ts";
import { CACHE_LAG_MS, responseTo } from "./responses.ts";
import { choosePods, missingPods, startsOf, withStarts } from "./starts.ts";
import type {
  Revision,
  RevisionState,
  ScaleAction,
  ScaleDecision,
  ScaleObservation,
  ScaleRequest,
  ScaleState,
} from "./types.ts";

/** A pool that stays empty for this long is probably broken. */
const POOL_REFILL_MS = 5 * SECOND;

/**
 * Requests wait this long for new code to load. Then the code that last loaded serves them, and the load
 * continues.
 */
const SLOW_LOAD_MS = 5 * SECOND;

export function decide<Request extends ScaleRequest>(
  previous: ScaleState,
  observation: ScaleObservation<Request>,
  now: number,
): ScaleDecision<Request> {
  const { function: observed, starts } = observation;
  const { resolved, fallback, isLoadRequested } = observed;
  const state = refreshState(previous, observation, now);
  const own = { ...state.own, observed, rejection: state.deploymentRejection?.condition };
  const active: Revision = fallback ? { ...state.fallback, observed: fallback } : own;

  const actions: ScaleAction<Request>[] = [];
  if (resolved && state.loading && now - state.loading.since >= SLOW_LOAD_MS)
    actions.push({ type: "recordSlowLoad", resolved });

  const newStarts = choosePods(active, observation, now);
  const afterStarts = withStarts(observation, newStarts);
  const answers = observation.requests.map((request) => responseTo(request, active, afterStarts, now));
  const requests = observation.requests.filter((_, i) => !answers[i]);
  const remaining = { ...afterStarts, requests };
  actions.push(
    ...newStarts,
    ...answers.flatMap((each) => each ?? []),
    ...unblock(active.observed, remaining, now),
  );

  // Code that has failed is retried only while no request waits, so that no request waits longer because of
  // it.
  if (fallback && (requests.length === 0 || isLoadRequested))
    actions.push(...choosePods(own, remaining, now));
  if (isLoadRequested && resolved?.env && strategyOf(resolved).usesTrialPods)
    actions.push({ type: "startTrial", resolved });

  if (requests.length > 0 || hasPendingStart(observed))
    return { state, actions, requeueAfterMs: CACHE_LAG_MS / 4 };
  // The end of a backoff and a change in the budget send no event.
  if (missingPods(active.observed, observation) > 0) return { state, actions, requeueAfterMs: SECOND };
  const isBusy = starts.length + newStarts.length > 0 || isLoadRequested;
  return isBusy || state.own.failures || state.deploymentRejection ? { state, actions } : { actions };
}

/**
 * Returns whether a pod is needed that no request waits for. Other functions' starts may delay it, and send
 * no event.
 */
function hasPendingStart(observed: FunctionState): boolean {
  const { resolved, outdated, previousExecutorPods, isLoadRequested, warm } = observed;
  if (isLoadRequested && warm.length > 0) return true;
  if (!resolved || outdated.length + previousExecutorPods.length === 0) return false;
  return strategyOf(resolved).scaleUp(observed, 0) > 0;
}

/** Drops what belongs to an earlier revision, and starts or stops the clocks. */
function refreshState(state: ScaleState, observation: ScaleObservation, now: number): ScaleState {
  const { function: observed, exists } = observation;
  const keep = <T extends { revision: string }>(record: T | undefined, { resolved }: FunctionState) =>
    (resolved ? record?.revision === resolved.revision : exists) ? record : undefined;
  const refresh = ({ blockedSince = now, failures }: RevisionState, of: FunctionState): RevisionState => ({
    blockedSince: of.blockingCondition?.status === "False" ? blockedSince : undefined,
    // A load request ends the backoff, because the user may have fixed something that the executor cannot
    // see.
    failures: keep(failures && of.isLoadRequested ? { ...failures, retryAt: undefined } : failures, of),
  });
  const revision = awaitedRevision(observation);
  return {
    own: refresh(state.own, observed),
    fallback: observed.fallback ? refresh(state.fallback, observed.fallback) : state.fallback,
    loading: revision ? (keep(state.loading, observed) ?? { revision, since: now }) : undefined,
    deploymentRejection: keep(state.deploymentRejection, observed),
  };
}

/**
 * Returns the Function's revision if it has never loaded, a pod is loading it, and a request waits for that
 * pod.
 */
function awaitedRevision({
  function: observed,
  requests,
  starts,
  pods,
}: ScaleObservation): string | undefined {
  const { resolved, isLoaded, isSlow } = observed;
  if (!resolved || isLoaded || isSlow || requests.length === 0) return undefined;
  const hasLoadingPod = strategyOf(resolved).isAutoscaled
    ? isLoading(resolved, pods())
    : startsOf(observed, starts).length > 0;
  return hasLoadingPod ? resolved.revision : undefined;
}

/** Returns the actions that may get a pod for the requests that still wait. */
function unblock(
  observed: FunctionState,
  { requests, replicas }: ScaleObservation,
  now: number,
): ScaleAction<never>[] {
  const { resolved, blockingCondition, warm } = observed;
  const actions: ScaleAction<never>[] = [];
  // A pod that cannot mount its keys never becomes ready, and an empty pool is the only sign of that.
  if (warm.length === 0 && requests.some(({ since }) => now - since > POOL_REFILL_MS))
    actions.push({ type: "requestTenantRepair" });
  if (!resolved || requests.length === 0) return actions;
  if (blockingCondition?.reason === QUOTA_EXCEEDED) actions.push({ type: "retryQuota", resolved });
  const needed = Math.max(...requests.map(({ pods, isWarmUp }) => (isWarmUp ? pods : 1)));
  if (strategyOf(resolved).isAutoscaled && replicas() < needed) actions.push({ type: "scaleDeployment" });
  return actions;
}
