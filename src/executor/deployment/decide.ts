/**
 * Decides what to do with the Deployments of one function. It is pure: `reconcile.ts` applies the decision.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { limitsOf } from "../../api/defaults.ts";
import { isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import { executorOf, isDeploymentBacked, isRoutable, type FunctionPod } from "../../api/function-pods.ts";
import { isKeyless } from "../../api/key-rotation.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { SECOND } from "../../base/time.ts";
import type { Manifest } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, type Stored, type Ref } from "../../kube/objects.ts";
import type { Tenant } from "../../tenancy/tenant-set.ts";
import { replicasOf } from "../cache/informers.ts";
import { hasReplaceAnnotation, isFinalizing } from "../fission/adoption.ts";
import type { FunctionState, ResolvedFunction } from "../function/types.ts";
import { unnamedSecretGraceMs } from "../pod/loaded-secrets.ts";
import { strategyOf } from "../strategy/select.ts";
import { RECHECK_MS } from "./apply.ts";
import { desiredDeployment, revisionOf } from "./desired.ts";
import { failedPodToReplace, stateToDeploy } from "./fallback.ts";
import { desiredReplicas, type DeploymentShare, type ReplicaRange } from "./replicas.ts";
import { STARTING } from "./status.ts";

/** The requests for pods that the scaler holds. */
export interface DeploymentDemand {
  /** Whether a router or an alias is waiting for a pod. */
  hasRequests: boolean;
  /** The replicas that an alias waits for before it moves to this version. */
  warmUpPods?: number;
  /** Returns whether any version of the same Function is waiting for a pod. */
  anyVersionWaits?: () => boolean;
}

/**
 * The inputs of a decision. Those that are costly, or that depend on which code is deployed, are functions.
 */
export interface DeploymentObservation extends DeploymentDemand {
  tenant: Pick<Tenant, "phase" | "functionNamespace">;
  fn: Stored<Fn> | undefined;
  function: FunctionState;
  /** All of the function's Deployments and pods, including Fission's and those in other namespaces. */
  deployments: Stored<Deployment>[];
  pods: FunctionPod[];
  settings: PodSettings;
  /** Looks a Deployment up by name. It finds the function's own even if its function label has been edited. */
  deploymentNamed: (ref: Ref) => Stored<Deployment> | undefined;
  /** Returns Fission's Deployment, if it is used in place of Cladding's. */
  adopted: (resolved: ResolvedFunction) => Stored<Deployment> | undefined;
  /** Returns how much longer to keep these objects of a missing Function, which a restore may still bring. */
  orphanGraceMs: (objects: Stored[]) => number;
  /** Returns the time until all of these pods will have been idle for `timeoutMs`. */
  idleInMs: (pods: FunctionPod[], timeoutMs: number) => number;
  budget: () => DeploymentShare;
}

/**
 * The write to the function's Deployment. `apply` writes the whole Deployment, and `scale` only its replicas.
 * `adopt` scales Fission's Deployment, and leaves its Service and its autoscaler as they are.
 */
export type DeploymentWrite = { resolved: ResolvedFunction; range: ReplicaRange } & (
  { type: "apply"; desired: Manifest<Deployment> } | { type: "scale" | "adopt"; current: Stored<Deployment> }
);

/** The steps to take, in the order of these fields. */
export interface DeploymentDecision {
  /** The pods that must stop by a deadline, because their tenant is suspended or leaving. */
  stopPods?: FunctionPod[];
  deletePods?: FunctionPod[];
  deleteDeployments?: Stored<Deployment>[];
  write?: DeploymentWrite;
  /** A pod that has failed to load the code. It is deleted so that a new pod tries again. */
  replacePod?: FunctionPod;
  requeueAfterMs?: number;
  /** Replaces `requeueAfterMs` if the write is rejected, so that a write that keeps failing is not repeated every second. */
  requeueIfRejectedMs?: number;
}

/** `now` is a time from `Date.now()`. */
export function decide(observation: DeploymentObservation, now: number): DeploymentDecision {
  const { tenant, fn, function: observed, deployments, pods } = observation;
  // These pods were restored without their ReplicaSet. They serve, but no rollout would ever replace them.
  const orphanedPods = pods.filter((pod) => isDeploymentBacked(pod) && !pod.metadata.ownerReferences?.length);
  const deleteAll = { deleteDeployments: deployments, deletePods: orphanedPods };
  if (tenant.phase !== "active") return { stopPods: pods, ...deleteAll };
  if (!fn) {
    const graceMs = observation.orphanGraceMs([...deployments, ...orphanedPods]);
    return graceMs > 0 ? { requeueAfterMs: graceMs } : deleteAll;
  }

  // If only the pods were deleted, their ReplicaSet would start new ones with the same Secret.
  const routable = [...observed.serving, ...observed.previousExecutorPods].filter(isDeploymentBacked);
  const secretGraceMs = Math.min(...routable.map((pod) => unnamedSecretGraceMs(pod, fn, now)));
  if (isFinalizing(fn) || secretGraceMs <= 0) return deleteAll;

  const unusedInMs = observed.isUnaliasedVersion ? unusedIn(fn, observation, now) : Infinity;
  if (unusedInMs <= 0) return deleteAll;

  // The objects of a Function that does not resolve stay as they are, because a restore may still bring what
  // is missing.
  const deployed = stateToDeploy(observed);
  const { resolved } = deployed;
  const decision = resolved && !isDeleting(fn) ? rollOut(resolved, deployed, orphanedPods, observation) : {};
  const failed = observed.fallback && failedPodToReplace(fn, observed, pods);
  const isDue = failed && failed.replaceAt <= now;
  const retryInMs = failed && !isDue ? failed.replaceAt - now : undefined;
  const delays = [decision.requeueAfterMs, secretGraceMs, retryInMs, Math.max(unusedInMs, SECOND / 2)].filter(
    (ms): ms is number => Number.isFinite(ms),
  );
  return {
    ...decision,
    replacePod: isDue ? failed.pod : undefined,
    requeueAfterMs: delays.length > 0 ? Math.min(...delays) : undefined,
    requeueIfRejectedMs: Math.min(RECHECK_MS, secretGraceMs, retryInMs ?? RECHECK_MS),
  };
}

/**
 * Returns the time until a version that no alias names no longer needs its Deployment. Pods that are not ready get
 * their start timeout, because the request that asked for them may come again.
 */
function unusedIn(fn: Fn, observation: DeploymentObservation, now: number): number {
  const { function: observed, deployments, hasRequests, idleInMs } = observation;
  const { idleTimeoutMs, startTimeoutMs } = limitsOf(fn);
  if (hasRequests) return Math.max(idleTimeoutMs, SECOND);
  if (deployments.length === 0) return 0;
  if (observed.serving.length > 0) {
    const { share, pooled, extraReplica } = observation.budget();
    if (share - pooled > replicasOf(deployments)) return idleInMs(observed.serving, idleTimeoutMs);
    // While the budget is used up, an idle version makes room for another version, as after a rollback. No event
    // reports that another version waits.
    const isOverBudget = extraReplica === "release" && share - pooled < replicasOf(deployments);
    const makesRoom = isOverBudget || observation.anyVersionWaits?.();
    return Math.min(idleInMs(observed.serving, makesRoom ? 0 : idleTimeoutMs), SECOND);
  }
  if (replicasOf(deployments) === 0) return 0;
  const createdAt = Math.max(
    ...deployments.map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
  );
  return createdAt + startTimeoutMs - now;
}

function rollOut(
  resolved: ResolvedFunction,
  deployed: FunctionState,
  orphanedPods: FunctionPod[],
  observation: DeploymentObservation,
): DeploymentDecision {
  const { tenant, deployments, pods, settings } = observation;
  const { serving, outdated, blockingCondition, isLoadRequested } = deployed;
  const own = strategyOf(resolved).ownDeployment?.(resolved.fn, tenant.functionNamespace);
  const adopted = observation.adopted(resolved);
  if (adopted) {
    const { range, requeueAfterMs } = chooseReplicas(
      resolved.fn,
      deployed,
      replicasOf([adopted]),
      observation,
    );
    return { write: { type: "adopt", current: adopted, resolved, range }, requeueAfterMs };
  }

  // A Deployment that is being replaced stays until its replacement serves.
  const current = own && observation.deploymentNamed(own);
  const newPods = serving.filter((pod) => !outdated.includes(pod) && !orphanedPods.includes(pod)).length;
  const isStillNeeded = (old: Stored<Deployment>) => {
    // Fission's Deployment may have many pods under full load, and the user has not asked for any change.
    const required = isFissionDeployment(old) ? Math.min(current?.spec?.replicas ?? 1, outdated.length) : 1;
    if (pods.some((pod) => isRoutable(pod) && isPodOf(pod, old))) return newPods === 0 || newPods < required;
    // Until the new Deployment exists, an old one with no replicas is the only record that the function is
    // scaled to zero.
    if (replicasOf([old]) === 0) return Boolean(own) && !current;
    // A pod that has failed a probe may recover before a new pod is ready, and Fission's router knows no
    // other pod.
    return isFissionDeployment(old) && newPods === 0 && blockingCondition === STARTING;
  };
  const deletions = {
    deleteDeployments: deployments.filter((each) => each !== current && !isStillNeeded(each)),
    deletePods: newPods > 0 || current?.spec?.replicas === 0 ? orphanedPods : [],
  };
  if (!own) return deletions;

  // A new Deployment starts one pod to show that the code loads, unless it replaces Fission's. It inherits
  // the replicas of the Deployments that it replaces.
  const mustLoad = (!current && !deployments.some(isFissionDeployment)) || Boolean(isLoadRequested);
  const demand = { ...observation, hasRequests: observation.hasRequests || mustLoad };
  const { range, requeueAfterMs } = chooseReplicas(
    resolved.fn,
    deployed,
    replicasOf(current ? [current] : deployments),
    demand,
  );
  const desired = desiredDeployment(resolved, own.namespace, current, settings);
  const write: DeploymentWrite =
    current && keepsTemplate(current, desired, deployed, settings)
      ? { type: "scale", current, resolved, range }
      : { type: "apply", desired: withReplicas(desired, range, current), resolved, range };
  return { ...deletions, write, requeueAfterMs };
}

function chooseReplicas(
  fn: Fn,
  { serving, outdated, fallback, isUnaliasedVersion }: FunctionState,
  replicas: number,
  observation: DeploymentObservation,
): { range: ReplicaRange; requeueAfterMs?: number } {
  // A function with no ready pod is never idle, so that its pods keep showing the cause. Neither is one in
  // mid-update.
  const isSettled = serving.length > 0 && (fallback?.outdated ?? outdated).length === 0;
  const idleInMs = isSettled ? observation.idleInMs(serving, limitsOf(fn).idleTimeoutMs) : undefined;
  const budget = observation.budget();
  const isIdle = idleInMs !== undefined && idleInMs <= 0;
  const range = desiredReplicas(fn, {
    ...budget,
    replicas,
    isIdle,
    isWanted: observation.hasRequests,
    warmUpPods: observation.warmUpPods,
    ignoresMinScale: isUnaliasedVersion,
  });
  // The end of an alias's move, like that of a write, sends no event for this function.
  const isAboveShare = range.replicas > budget.share;
  if (isAboveShare || (budget.isProvisional && range.max >= budget.share - budget.pooled))
    return { range, requeueAfterMs: SECOND };
  if (idleInMs === undefined || range.replicas <= range.min) return { range };
  return { range, requeueAfterMs: isIdle ? RECHECK_MS : Math.max(idleInMs, SECOND / 2) };
}

/**
 * Returns whether the Deployment's pod template stays. A change that comes only from Cladding waits until no
 * pod serves or the Deployment has the `replace` annotation, so that an upgrade of Cladding restarts no
 * serving pod.
 */
function keepsTemplate(
  current: Stored<Deployment>,
  desired: Manifest<Deployment>,
  { serving, outdated }: FunctionState,
  { authEnabled }: PodSettings,
): boolean {
  if (isUpToDate(current, desired)) return true;
  // The storage service is about to reject pods that were created while authentication was off.
  if (hasReplaceAnnotation(current) || (authEnabled && isKeyless(current.spec?.template ?? {}))) return false;
  return serving.length > outdated.length && userInputsOf(current) === userInputsOf(desired);
}

/**
 * Summarizes what does not come from Cladding: the revision, the namespace's Pod Security level and the
 * owner's UID.
 */
function userInputsOf(deployment: Deployment): string {
  const { annotations, ownerReferences } = deployment.metadata ?? {};
  return [revisionOf(deployment), annotations?.[Annotation.restricted], ownerReferences?.[0]?.uid].join();
}

/**
 * Adds the replicas. The write is conditional, because it could otherwise undo a change by the autoscaler.
 */
function withReplicas(
  desired: Manifest<Deployment>,
  { replicas }: ReplicaRange,
  current?: Stored,
): Manifest<Deployment> {
  const metadata = { ...desired.metadata, resourceVersion: current?.metadata.resourceVersion };
  return { ...desired, metadata, spec: desired.spec && { ...desired.spec, replicas } };
}

function isPodOf(pod: FunctionPod, deployment: Stored<Deployment>): boolean {
  return (
    executorOf(pod) === executorOf(deployment) &&
    isFissionPod(pod) === isFissionDeployment(deployment) &&
    namespaceOf(pod) === namespaceOf(deployment)
  );
}
