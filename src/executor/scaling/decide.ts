/**
 * Decides the next scaling steps for one function. It is pure: `Scaler` holds the state and applies the
 * actions.
 */

import { limitsOf, requestsPerPodOf } from "../../api/defaults.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { OVER_POD_BUDGET, OVER_QUOTA, type PodDemand } from "../../api/protocol.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { backoff, MINUTE, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { isLoading } from "../deployment/status.ts";
import type { FunctionState, ResolvedFunction, ResolvedRuntimeFunction } from "../function/types.ts";
import { strategyOf } from "../strategy/select.ts";
import { QUOTA_EXCEEDED } from "./resource-quota.ts";

/** A router's request that a function have at least `pods` serving pods. */
export interface ScaleRequest extends PodDemand {
  since: number;
  trace?: TraceContext;
}

/** A warm pod that is being specialized. */
export interface PodStart {
  pod: FunctionPod;
  resolved: ResolvedRuntimeFunction;
  /** A trial pod only shows whether the code loads. It does not count against the budget. */
  isTrial: boolean;
}

/** The failed starts of a revision since its last successful one. */
export interface StartFailures {
  revision: string;
  count: number;
  /**
   * Why the last start failed. It is absent while the failures may be the fault of the pods and not of the
   * function.
   */
  condition?: ConditionState;
  /** No pod is started before this time. */
  retryAt?: number;
}

export interface RevisionState {
  /** Since when the blocking condition has been `False`. */
  blockedSince?: number;
  failures?: StartFailures;
}

/**
 * What the leader remembers about scaling a function. A new leader needs none of it, because routers ask
 * again.
 */
export interface ScaleState {
  own: RevisionState;
  /** The same for the code that last loaded. */
  fallback: RevisionState;
  /** Since when requests have waited for a pod that is loading a revision which has never loaded. */
  loading?: { revision: string; since: number };
  /**
   * The API server has rejected the function's Deployment. This lasts until the Function controller clears
   * it.
   */
  deploymentRejection?: { revision: string; condition: ConditionState };
}

/** The inputs of a decision. Those that are costly and rarely needed are functions. */
export interface ScaleObservation<Request extends ScaleRequest = ScaleRequest> {
  /** Whether the Function exists. */
  exists: boolean;
  function: FunctionState;
  requests: Request[];
  /** The starts that are in progress for this function, and for all of its tenant's functions. */
  starts: PodStart[];
  tenantStarts: PodStart[];
  /** How many serving pods are still in `starts`, because the write that labels them has not finished. */
  assumedPods: number;
  pods: () => FunctionPod[];
  /** The replicas of the function's own Deployments. */
  replicas: () => number;
  /** How many more pods the tenant's budget allows. */
  freeBudget: () => number;
  /** The message for a request that the budget does not allow. */
  overBudgetMessage: () => string;
  /** Whether a pod on this pod's node was unreachable a short time ago. */
  isOnUnreachableNode: (pod: FunctionPod) => boolean;
}

export type ScaleAction<Request extends ScaleRequest = ScaleRequest> =
  | { type: "startPod"; pod: FunctionPod; resolved: ResolvedRuntimeFunction; trace?: TraceContext }
  /**
   * Try the code in a trial pod, if `chooseTrialPod` finds one after the other functions have been scaled.
   */
  | { type: "startTrial"; resolved: ResolvedRuntimeFunction }
  | { type: "respond"; request: Request; pods: FunctionPod[] }
  | { type: "reject"; request: Request; status: number; message: string }
  /** Have the Function controller scale the Deployment up from zero. */
  | { type: "scaleFromZero" }
  | { type: "recordSlowLoad" | "retryQuota"; resolved: ResolvedFunction }
  | { type: "requestTenantRepair" };

export interface ScaleDecision<Request extends ScaleRequest = ScaleRequest> {
  /** The next state. It is absent if there is nothing to remember. */
  state?: ScaleState;
  actions: ScaleAction<Request>[];
  /** Decide again after this time. Timeouts and backoffs end without an event. */
  requeueAfterMs?: number;
}

/**
 * How long a blocking condition must last before requests are rejected for it. A router can see a new object
 * before the executor does, and a condition is updated some time after its cause has been fixed.
 */
const CACHE_LAG_MS = SECOND;

/** A pool that stays empty for this long is probably broken. */
const POOL_REFILL_MS = 5 * SECOND;

/**
 * Requests wait this long for new code to load. Then the code that last loaded serves them, and the load
 * continues.
 */
const SLOW_LOAD_MS = 5 * SECOND;

/**
 * All tenants' starts share the executor's connections and its API server rate, so one tenant may not use
 * them all.
 */
const MAX_STARTS_PER_TENANT = 32;

/**
 * A trial begins only while the tenant has fewer starts than this, which leaves the rest for waiting
 * requests.
 */
const MAX_STARTS_FOR_TRIAL = 8;

/** An outdated pod that has been idle for this long is retired without a new pod in its place. */
const IDLE_OUTDATED_MS = 10 * SECOND;

/** The function's own code or its fallback, with what is remembered about it. */
interface Revision extends RevisionState {
  observed: FunctionState;
  rejection?: ConditionState;
}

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

/** Returns how many pods a request needs, now that the function's Environment is known. */
function podsFor({ pods, existingPods }: PodDemand, resolved: ResolvedFunction | undefined): number {
  if (existingPods === undefined || !resolved || !builtInRuntimeOf(resolved.env)) return pods;
  return existingPods + Math.ceil((pods - existingPods) / requestsPerPodOf(limitsOf(resolved.fn), true));
}

type StartAction = Extract<ScaleAction, { type: "startPod" }>;

function choosePods(
  { observed, failures }: Revision,
  observation: ScaleObservation,
  now: number,
): StartAction[] {
  const { resolved, serving, outdated, previousExecutorPods, warm } = observed;
  const { requests, starts, tenantStarts, assumedPods } = observation;
  if (!resolved?.env || isBackingOff(failures, now)) return [];
  const requested = Math.max(0, ...requests.map((request) => podsFor(request, resolved)));
  // An assumed pod replaces an outdated one as soon as its write has finished, so no other pod starts for that.
  const unreplaced = assumedPods > 0 ? [] : outdated;
  const wanted = strategyOf(resolved).scaleUp({ ...observed, outdated: unreplaced }, requested);
  const starting = startsOf(observed, starts).length - assumedPods;
  if (wanted <= starting) return [];

  const count = Math.min(
    // After a failure, pods start one at a time, so that broken code does not use up the pool.
    (failures ? Math.min(wanted, 1) : wanted) - starting,
    // A replacement may exceed the budget by one pod. Otherwise, a tenant with a full budget could never
    // update.
    podsAllowed(observed, observation) + Number(outdated.length > 0),
    MAX_STARTS_PER_TENANT + fallbackAllowance(observed, starts) - tenantStarts.length,
  );
  const existing = serving.length + previousExecutorPods.length + starting;
  return freePods(warm, observation)
    .slice(0, Math.max(count, 0))
    .map((pod, i) => {
      const trace = requests.find(({ pods }) => pods > existing + i)?.trace;
      return { type: "startPod", pod, resolved, trace };
    });
}

/** Returns the observation as it will be once these pods have begun to start. */
function withStarts<T extends ScaleObservation>(observation: T, actions: StartAction[]): T {
  const added = actions.map(({ pod, resolved }) => ({ pod, resolved, isTrial: false }));
  const [starts, tenantStarts] = [observation.starts.concat(added), observation.tenantStarts.concat(added)];
  return { ...observation, starts, tenantStarts, freeBudget: () => observation.freeBudget() - added.length };
}

/** Returns the response to a request, or `undefined` if the request should keep waiting. */
function responseTo<Request extends ScaleRequest>(
  request: Request,
  { observed, failures, blockedSince, rejection }: Revision,
  observation: ScaleObservation,
  now: number,
): ScaleAction<Request> | undefined {
  const { resolved, serving, previousExecutorPods, blockingCondition } = observed;
  const pods = [...serving, ...previousExecutorPods];
  const requested = podsFor(request, resolved);
  if (pods.length >= requested || isLeftToAutoscaler(observed)) return { type: "respond", request, pods };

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
  const isOverBudget = resolved && podsAllowed(observed, observation) <= 0;
  return isOverBudget ? reject(OVER_POD_BUDGET, observation.overBudgetMessage()) : undefined;
}

/** Returns whether the function has its first pod, after which only its autoscaler adds more. */
function isLeftToAutoscaler({ resolved, serving }: FunctionState): boolean {
  return resolved !== undefined && serving.length > 0 && strategyOf(resolved).isAutoscaled;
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
  if (strategyOf(resolved).isAutoscaled && replicas() === 0) actions.push({ type: "scaleFromZero" });
  return actions;
}

/**
 * Returns the outdated pods that a new pod of `started` replaces: all that are idle, and one that is in use.
 */
export function replacedPods(
  started: ResolvedFunction,
  { function: observed, requests, freeBudget }: ScaleObservation,
  idleMs: (pod: FunctionPod) => number,
): FunctionPod[] {
  const { resolved, outdated, serving } = (started.isFallback && observed.fallback) || observed;
  if (resolved?.revision !== started.revision || outdated.length === serving.length) return [];
  const idle = outdated.filter((pod) => idleMs(pod) > IDLE_OUTDATED_MS);
  const busy = outdated.filter((pod) => !idle.includes(pod));
  // A pod that a router has asked for is needed in addition to the busy pods, unless a limit forbids that.
  const isAdditional =
    requests.length > 0 && serving.length <= limitsOf(started.fn).maxPods && freeBudget() >= 0;
  return isAdditional ? idle : [...idle, ...busy.slice(0, 1)];
}

/** Returns the warm pod for a trial load, if one may begin now. */
export function chooseTrialPod(observation: ScaleObservation): FunctionPod | undefined {
  const { function: observed, starts, tenantStarts } = observation;
  const isBusy = startsOf(observed, starts).length > 0 || tenantStarts.length >= MAX_STARTS_FOR_TRIAL;
  return observed.isLoadRequested && !isBusy ? freePods(observed.warm, observation)[0] : undefined;
}

/** Returns whether a load request has to wait for the tenant's budget. A load in a trial pod never does. */
export function isLoadOverBudget(observation: ScaleObservation): boolean {
  const { function: observed, starts } = observation;
  const { resolved, isLoadRequested, outdated } = observed;
  if (!resolved || !isLoadRequested || strategyOf(resolved).usesTrialPods) return false;
  const isInProgress = outdated.length > 0 || startsOf(observed, starts).length > 0;
  return !isInProgress && podsAllowed(observed, observation) <= 0;
}

/**
 * Counts a failed start. The first `tolerated` failures in a row are blamed on the pods, and cause no
 * backoff.
 */
export function countFailure(
  previous: StartFailures | undefined,
  revision: string,
  { condition, tolerated }: { condition: ConditionState; tolerated: number },
  now: number,
): StartFailures {
  const count = (previous?.revision === revision ? previous.count : 0) + 1;
  if (count <= tolerated) return { revision, count };
  return { revision, count, condition, retryAt: now + backoff(count, SECOND, MINUTE) };
}

function isBackingOff(failures: StartFailures | undefined, now: number): boolean {
  return failures?.retryAt !== undefined && now < failures.retryAt;
}

/**
 * Returns the starts of the fallback if `observed` is the fallback, and otherwise those of the function's own
 * code.
 */
function startsOf({ resolved }: FunctionState, starts: PodStart[]): PodStart[] {
  return starts.filter((start) => start.resolved.isFallback === resolved?.isFallback);
}

/**
 * Returns how many more pods the function may have. Its replicas count as free, because the budget holds them
 * already.
 */
function podsAllowed(observed: FunctionState, { freeBudget, replicas, starts }: ScaleObservation): number {
  return observed.reusesPod ? Infinity : freeBudget() + replicas() + fallbackAllowance(observed, starts);
}

/**
 * The fallback may exceed the limits by one pod while the new code is starting, because that may have used
 * them up.
 */
function fallbackAllowance({ resolved }: FunctionState, starts: PodStart[]): number {
  if (!resolved?.isFallback) return 0;
  return Number(starts.some((start) => !start.resolved.isFallback && !start.isTrial));
}

/** Returns the warm pods that no start is using. Pods on a node that was unreachable come last. */
function freePods(
  warm: FunctionPod[],
  { tenantStarts, isOnUnreachableNode }: ScaleObservation,
): FunctionPod[] {
  return warm
    .filter(({ metadata }) => !tenantStarts.some(({ pod }) => pod.metadata.uid === metadata.uid))
    .sort((a, b) => Number(isOnUnreachableNode(a)) - Number(isOnUnreachableNode(b)));
}
