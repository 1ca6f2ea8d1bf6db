/**
 * Works out the state of a Function and its pods from the caches. The scaler and the Function controller both
 * use it.
 */

import { archiveDigestOf } from "../../api/archive-digest.ts";
import { notServed, suspended } from "../../api/conditions.ts";
import { executorTypeOf, hasContent } from "../../api/defaults.ts";
import { executorOf, isRoutable, isUsed, type FunctionPod } from "../../api/function-pods.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { messageOf } from "../../base/errors.ts";
import { findCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { classifyQuotaError } from "../scaling/resource-quota.ts";
import { strategyOf } from "../strategy/select.ts";
import { resolveFallback } from "./last-loaded.ts";
import { isLoadFailure } from "./load-tracker.ts";
import { packageRefOf, resolveFunction, SYNCING, unresolved, type Resolution } from "./resolve.ts";
import type { FunctionState, LoadState, ResolvedFunction } from "./types.ts";
import { UPDATE_IN_PROGRESS, updatingSince } from "./update-in-progress.ts";

/**
 * Returns the state of a Function. It never throws, because it reads objects that tenants write, and it also
 * runs outside any controller, where an exception would stop the executor for all tenants.
 */
export function observeFunction(ref: Ref, caches: ExecutorCaches): FunctionState {
  const fn = caches.targets.get(ref);
  const routable = caches.podsOfFunction(ref).filter((pod) => isRoutable(pod) && !isUsed(pod));
  const hasCurrentType = (pod: FunctionPod) => !fn || executorOf(pod) === executorTypeOf(fn);
  const previousExecutorPods = routable.filter((pod) => !hasCurrentType(pod));
  const { version } = parseQualifiedName(ref.name);
  const isUnaliasedVersion = version !== undefined && !caches.versionsInUse.isAliased(ref);
  const pods = {
    serving: routable.filter(hasCurrentType),
    previousExecutorPods,
    outdated: [],
    warm: [],
    isUnaliasedVersion,
  };
  try {
    const resolution = resolveInTenant(ref, caches);
    if (fn && isBeingUpdated(fn, caches)) return observeDuringUpdate(fn, resolution, pods, caches);
    // The pods of a Function that does not resolve keep serving, because a restore may still bring the
    // missing object. `PodDeadlines` stops those that hold a withdrawn Secret.
    const own: FunctionState = resolution.ok
      ? observeRevision(resolution.value, pods, caches)
      : { ...pods, blockingCondition: resolution.condition };
    // A version never falls back to other code.
    const lastLoaded = fn && !version && fallbackFor(fn, own, caches);
    if (!lastLoaded || caches.loads.stateOf(lastLoaded).failure) return own;
    return { ...own, fallback: observeRevision(lastLoaded, pods, caches) };
  } catch (error) {
    const message = `The Function or its Environment cannot be read (${messageOf(error)}). Simplify their specs.`;
    return { ...pods, blockingCondition: stalled("Unreadable", message) };
  }
}

/** A problem of the whole tenant takes precedence over the annotation. */
function isBeingUpdated(fn: Stored<Fn>, caches: ExecutorCaches): boolean {
  const tenant = namespaceOf(fn);
  return updatingSince(fn) !== undefined && !tenantCondition(tenant, caches) && caches.hasSynced(tenant);
}

/**
 * Returns the state of a Function whose client has made only some of its writes. Its pods keep serving, and any
 * further pod gets the code that last loaded.
 */
function observeDuringUpdate(
  fn: Stored<Fn>,
  resolution: Resolution<ResolvedFunction>,
  pods: FunctionState,
  caches: ExecutorCaches,
): FunctionState {
  const own = { ...pods, blockingCondition: UPDATE_IN_PROGRESS };
  const lastLoaded = resolveFallback(fn, caches);
  if (!lastLoaded || caches.loads.stateOf(lastLoaded).failure) return own;
  // A Deployment that serves keeps its template, or each update would take two rollouts. The copy must not be older
  // than code that has served, either. Both give way if the Package can no longer start a pod.
  const keepsDeployment = strategyOf(lastLoaded).isAutoscaled && pods.serving.length > 0;
  const isOlder =
    findCondition(fn, "Loaded")?.status === "True" && fn.status?.revision !== lastLoaded.revision;
  if ((keepsDeployment || isOlder) && (resolution.ok || !isUnusableUpdate(fn, resolution.condition, caches)))
    return own;
  const fallback = observeRevision(lastLoaded, pods, caches);
  return { ...own, fallback: keepsDeployment ? fallback : { ...fallback, outdated: [] } };
}

function observeRevision(
  revision: ResolvedFunction,
  pods: FunctionState,
  caches: ExecutorCaches,
): FunctionState {
  const archive = revision.env && caches.packages.get(packageRefOf(revision.fn))?.spec.deployment;
  const resolved = { ...revision, archiveDigest: archive && archiveDigestOf(archive) };
  const capacity = strategyOf(resolved).observe(resolved, pods.serving, caches);
  const blockingCondition = classifyQuotaError(capacity.blockingCondition);
  const load: LoadState =
    pods.serving.length > capacity.outdated.length
      ? { isLoaded: true }
      : isLoadFailure(blockingCondition)
        ? { failure: blockingCondition }
        : caches.loads.stateOf(resolved);
  return { ...pods, ...capacity, ...load, resolved, blockingCondition };
}

/** The reasons for which an update can fail before any pod is started. */
const UNUSABLE_UPDATE_REASONS = [
  "PackageNotReady",
  "EnvironmentNotFound",
  "EnvironmentHasNoPool",
  "VariablesNotSupported",
  "InvalidMountPath",
];

function isUnusableUpdate(
  fn: Stored<Fn>,
  condition: ConditionState | undefined,
  { packages }: ExecutorCaches,
) {
  if (condition?.reason !== "PackagePending")
    return UNUSABLE_UPDATE_REASONS.includes(condition?.reason ?? "");
  // A Package is pending for a moment after every change. It stays pending only if it has no code to run.
  return !hasContent(packages.get(packageRefOf(fn))?.spec.deployment);
}

/**
 * Returns the code that last loaded, if it differs from the Function's own code and must serve in its place.
 */
function fallbackFor(fn: Stored<Fn>, own: FunctionState, caches: ExecutorCaches) {
  const { resolved, blockingCondition, failure, isLoaded, isSlow } = own;
  if (isLoaded) return undefined;
  if (!resolved)
    return isUnusableUpdate(fn, blockingCondition, caches) ? resolveFallback(fn, caches) : undefined;
  const isCodeAtFault = failure !== undefined || isSlow;
  if (!isCodeAtFault && blockingCondition?.status !== "False") return undefined;
  const fallback = resolveFallback(fn, caches);
  // Any other problem blocks the earlier code too, unless that code takes its pods from another Environment's
  // pool.
  const usesOtherPool = strategyOf(resolved).specialization && fallback?.env !== resolved.env;
  return (isCodeAtFault || usesOtherPool) && fallback?.revision !== resolved.revision ? fallback : undefined;
}

/** Returns why no function of the tenant can get a pod, if that is so. */
function tenantCondition(namespace: string, { tenants }: ExecutorCaches): ConditionState | undefined {
  if (!tenants.serves(namespace)) return notServed(namespace);
  if (tenants.phaseOf(namespace) === "suspended") return suspended(namespace);
  if (tenants.hasRoleBindings(namespace)) return undefined;
  return progressing(
    "TenantNotReady",
    `Waiting for the tenant's keys. See "clad tenant status -n ${namespace}".`,
  );
}

function resolveInTenant(ref: Ref, caches: ExecutorCaches): Resolution<ResolvedFunction> {
  const { namespace } = ref;
  const ofTenant = tenantCondition(namespace, caches);
  if (ofTenant) return unresolved(ofTenant);
  const fn = caches.targets.get(ref);
  const resolution = fn && (caches.hasSynced(namespace) ? resolveFunction(fn, caches) : unresolved(SYNCING));
  if (resolution?.ok) return resolution;

  // While a watch is failing, an object that is missing from the cache may exist in the cluster.
  const error = caches.errorIn(namespace);
  if (error) return unresolved(progressing(SYNCING.reason, `${SYNCING.message} ${messageOf(error)}`));
  return resolution ?? unresolved(notFound(ref));
}

function notFound({ namespace, name }: Ref): ConditionState {
  const { fn, version } = parseQualifiedName(name);
  if (!version) return stalled("FunctionNotFound", `Function ${keyOf({ namespace, name })} does not exist.`);
  const fix = `clad fn versions -n ${namespace} --name ${fn}`;
  return stalled("VersionNotFound", `Function ${namespace}/${fn} has no version ${version}. See "${fix}".`);
}
