/** Decides which warm pods a function loads its code into, and which of its old pods they replace. It is pure. */

import { limitsOf, packsFunctions, poolSizeOf, requestsPerPodOf } from "../../api/defaults.ts";
import { isShared, type FunctionPod } from "../../api/function-pods.ts";
import type { PodDemand } from "../../api/protocol.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { SECOND } from "../../base/time.ts";
import type { FunctionState, ResolvedFunction } from "../function/types.ts";
import { isProvisioned } from "../provisioned/labels.ts";
import { strategyOf } from "../strategy/select.ts";
import { isBackingOff } from "./failures.ts";
import type { PodStart, Revision, ScaleAction, ScaleObservation } from "./types.ts";
import { refOf } from "../../kube/objects.ts";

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

/** Returns how many pods a request needs, now that the function's Environment is known. */
export function podsFor({ pods, existingPods }: PodDemand, resolved: ResolvedFunction | undefined): number {
  if (existingPods === undefined || !resolved || !builtInRuntimeOf(resolved.env)) return pods;
  return existingPods + Math.ceil((pods - existingPods) / requestsPerPodOf(limitsOf(resolved.fn), true));
}

type StartAction = Extract<ScaleAction, { type: "startPod" }>;

/** Returns the pods to start now: those that are needed at once, and those that are loaded ahead of requests. */
export function choosePods(
  { observed, failures }: Revision,
  observation: ScaleObservation,
  now: number,
): StartAction[] {
  const { resolved, serving, outdated, previousExecutorPods } = observed;
  const { requests, starts, tenantStarts, assumedPods } = observation;
  if (!resolved?.env || isBackingOff(failures, now)) return [];
  const starting = startsOf(observed, starts).length - assumedPods;
  const wanted = Math.max(urgentStarts(observed, observation), startsAhead(observed, observation, starting));
  if (wanted <= starting) return [];

  const count = Math.min(
    // After a failure, pods start one at a time, so that broken code does not use up the pool.
    (failures ? Math.min(wanted, 1) : wanted) - starting,
    MAX_STARTS_PER_TENANT + fallbackAllowance(observed, starts) - tenantStarts.length,
  );
  const existing = serving.length + previousExecutorPods.length + starting;
  // A replacement may exceed the budget by one pod. Otherwise, a tenant with a full budget could never update.
  let allowed = newPodsAllowed(observed, observation) + Number(outdated.length > 0);
  return freePods(observed, observation)
    .filter((pod) => isCounted(pod, observation) || allowed-- > 0)
    .slice(0, Math.max(count, 0))
    .map((pod, i) => {
      const trace = requests.find(({ pods }) => pods > existing + i)?.trace;
      return { type: "startPod", pod, resolved, trace };
    });
}

/** Returns how many starts should be in progress for the waiting requests, and to replace outdated pods. */
function urgentStarts(observed: FunctionState, { requests, assumedPods }: ScaleObservation): number {
  const { resolved, outdated } = observed;
  const requested = Math.max(0, ...requests.map((each) => (each.isWarmUp ? 1 : podsFor(each, resolved))));
  // An assumed pod replaces an outdated one as soon as its write has finished, so no other pod starts for that.
  const unreplaced = assumedPods > 0 ? [] : outdated;
  return resolved ? strategyOf(resolved).scaleUp({ ...observed, outdated: unreplaced }, requested) : 0;
}

/** Returns the Environment whose pool the function is using now, and whether it waits for a pod that the pool lacks. */
export function poolDemandOf(observation: ScaleObservation) {
  const { function: own, starts, assumedPods } = observation;
  const observed = own.fallback && !own.isLoadRequested ? own.fallback : own;
  const { resolved, serving, outdated, isLoadRequested } = observed;
  if (!resolved?.env || strategyOf(resolved).isAutoscaled) return undefined;
  const wanted = Math.max(
    urgentStarts(observed, observation),
    missingPods(observed, observation),
    Number(isLoadRequested ?? false),
  );
  if (wanted <= 0 && starts.length === 0) return undefined;
  const isShort =
    wanted > startsOf(observed, starts).length - assumedPods && freePods(observed, observation).length === 0;
  const kind = serving.length > outdated.length ? "further" : "first";
  return { environment: refOf(resolved.env), shortage: isShort ? kind : undefined } as const;
}

/** Returns how many up-to-date pods the function lacks for its provisioned concurrency and its warm-ups. */
export function missingPods(
  observed: FunctionState,
  { provisionedPods, requests }: ScaleObservation,
): number {
  const { resolved, serving, outdated, fallback } = observed;
  // While the code that last loaded serves, that code gets the pods.
  if (!resolved || fallback) return 0;
  const wanted = Math.max(provisionedPods, ...requests.map(({ pods, isWarmUp }) => (isWarmUp ? pods : 0)));
  return Math.min(wanted, limitsOf(resolved.fn).maxPods) - (serving.length - outdated.length);
}

/**
 * Returns how many starts may be in progress for `missingPods`. They give way to cold starts: none begins while a
 * router waits for the pool, and they leave one warm pod in a pool that has several.
 */
function startsAhead(observed: FunctionState, observation: ScaleObservation, starting: number): number {
  const { resolved, serving, isLoaded } = observed;
  const missing = missingPods(observed, observation);
  if (missing <= 0 || !resolved?.env || observation.isPoolAwaited()) return 0;
  const free = freePods(observed, observation);
  const spare = free.length - Number(poolSizeOf(resolved.env) > 1 && !packsFunctions(resolved.env));
  // The reaper tolerates one pod above `concurrency`.
  const room = limitsOf(resolved.fn).maxPods + 1 - serving.length;
  // The first pod shows that the code loads, so that broken code does not use up the pool.
  return Math.min(missing, isLoaded ? observation.maxStartsAhead : 1, starting + spare, room);
}

/**
 * Returns whether a router needs another warm pod from this Environment's pool. One that waits for a slow load or
 * for a build does not, so it does not hold up the pods that other functions load ahead of requests.
 */
export function waitsForPool(observation: ScaleObservation, environment: string | undefined): boolean {
  const { function: own, requests, starts, assumedPods } = observation;
  const observed = own.fallback ?? own;
  const { resolved, serving, previousExecutorPods } = observed;
  if (!resolved?.env || resolved.env.metadata.name !== environment || strategyOf(resolved).isAutoscaled)
    return false;
  const pods = serving.length + previousExecutorPods.length + startsOf(observed, starts).length - assumedPods;
  return requests.some((request) => !request.isWarmUp && podsFor(request, resolved) > pods);
}

/** Returns the observation as it will be once these pods have begun to start. */
export function withStarts<T extends ScaleObservation>(observation: T, actions: StartAction[]): T {
  const added = actions.map(({ pod, resolved }) => ({ pod, resolved, isTrial: false }));
  const newPods = actions.filter(({ pod }) => !isCounted(pod, observation)).length;
  const [starts, tenantStarts] = [observation.starts.concat(added), observation.tenantStarts.concat(added)];
  return { ...observation, starts, tenantStarts, freeBudget: () => observation.freeBudget() - newPods };
}

/**
 * Returns the outdated pods that a new pod of `started` replaces: all that are idle, and one that is in use.
 * The serving pods do not fall below the provisioned number.
 */
export function replacedPods(
  started: ResolvedFunction,
  { function: observed, requests, freeBudget, provisionedPods }: ScaleObservation,
  idleMs: (pod: FunctionPod) => number,
): FunctionPod[] {
  const { resolved, outdated, serving } = (started.isFallback && observed.fallback) || observed;
  if (resolved?.revision !== started.revision || outdated.length === serving.length) return [];
  const idle = outdated.filter((pod) => idleMs(pod) > IDLE_OUTDATED_MS);
  const busy = outdated
    .filter((pod) => !idle.includes(pod))
    .sort((a, b) => Number(isProvisioned(a)) - Number(isProvisioned(b)));
  // A pod that a router has asked for is needed in addition to the busy pods, unless a limit forbids that.
  const isAdditional =
    requests.length > 0 && serving.length <= limitsOf(started.fn).maxPods && freeBudget() >= 0;
  const replaced = isAdditional ? idle : [...idle, ...busy.slice(0, 1)];
  // An outdated pod loses the label `fission.io/provisioned` when a new pod takes its place. One that still has it is
  // retired only if the budget is too small for the provisioned pods, because the update would otherwise never end.
  const isShort = serving.length < provisionedPods || freeBudget() < 0;
  return replaced
    .filter((pod) => isShort || !isProvisioned(pod))
    .slice(0, Math.max(serving.length - provisionedPods, 1));
}

/** Returns the warm pod for a trial load, if one may begin now. */
export function chooseTrialPod(observation: ScaleObservation): FunctionPod | undefined {
  const { function: observed, starts, tenantStarts } = observation;
  const isBusy = startsOf(observed, starts).length > 0 || tenantStarts.length >= MAX_STARTS_FOR_TRIAL;
  return observed.isLoadRequested && !isBusy ? freePods(observed, observation)[0] : undefined;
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
 * Returns the starts of the fallback if `observed` is the fallback, and otherwise those of the function's own
 * code.
 */
export function startsOf({ resolved }: FunctionState, starts: PodStart[]): PodStart[] {
  return starts.filter((start) => start.resolved.isFallback === resolved?.isFallback);
}

/**
 * Returns how many more pods the function may have. Its replicas count as free, because the budget holds them
 * already.
 */
export function podsAllowed(observed: FunctionState, observation: ScaleObservation): number {
  const counted = freePods(observed, observation).filter((pod) => isCounted(pod, observation)).length;
  return counted > 0
    ? counted + Math.max(newPodsAllowed(observed, observation), 0)
    : newPodsAllowed(observed, observation);
}

/** Returns whether the budget holds the pod already, because other functions use it. */
function isCounted(pod: FunctionPod, { tenantStarts }: ScaleObservation): boolean {
  return (
    isShared(pod) ||
    tenantStarts.some((start) => !start.isTrial && start.pod.metadata.uid === pod.metadata.uid)
  );
}

function newPodsAllowed(observed: FunctionState, observation: ScaleObservation): number {
  const { freeBudget, replicas, starts } = observation;
  const allowed = freeBudget() + replicas() + fallbackAllowance(observed, starts);
  return allowed === 0 && needsFirstWarmUpPod(observed, observation) ? 1 : allowed;
}

/**
 * Returns whether an alias waits for the version's first pod from a pool. That pod may exceed the budget by one,
 * because the version that the alias leaves gives up its pods only after the move.
 */
function needsFirstWarmUpPod(
  { resolved, serving }: FunctionState,
  { requests, starts }: ScaleObservation,
): boolean {
  if (!resolved || strategyOf(resolved).isAutoscaled) return false;
  return serving.length + starts.length === 0 && requests.some(({ isWarmUp }) => isWarmUp);
}

/**
 * The fallback may exceed the limits by one pod while the new code is starting, because that may have used
 * them up.
 */
function fallbackAllowance({ resolved }: FunctionState, starts: PodStart[]): number {
  if (!resolved?.isFallback) return 0;
  return Number(starts.some((start) => !start.resolved.isFallback && !start.isTrial));
}

/**
 * Returns the pods that the function can be loaded into, given the starts in progress. Several functions of one group
 * may start in the same pod. Pods on a node that was unreachable come last.
 */
function freePods(
  { resolved, warm, room }: FunctionState,
  { tenantStarts, isOnUnreachableNode }: ScaleObservation,
): FunctionPod[] {
  const startsIn = ({ metadata }: FunctionPod) =>
    tenantStarts.filter(({ pod }) => pod.metadata.uid === metadata.uid);
  const mayJoin = ({ resolved: other }: PodStart) =>
    other.group === resolved?.group && other.fn.metadata.name !== resolved?.fn.metadata.name;
  const isNew = (pod: FunctionPod) => !isShared(pod) && startsIn(pod).length === 0;
  const free = warm.filter(
    (pod) => startsIn(pod).length < (room?.get(pod) ?? 1) && startsIn(pod).every(mayJoin),
  );
  // A warm pod that is being taken for the group comes before the other warm pods.
  const taken = free.filter((pod) => !isShared(pod) && !isNew(pod));
  return [...new Set([...taken, ...free])].sort(
    (a, b) => Number(isOnUnreachableNode(a)) - Number(isOnUnreachableNode(b)),
  );
}
