/** Retires the pool pods that are no longer needed, and deletes each one when its last request has ended. */

import {
  functionsIn,
  isDeploymentBacked,
  isUsed,
  stateOf,
  type FunctionPod,
  type PodState,
} from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import { groupBy } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { SECOND } from "../../base/time.ts";
import { isDeleting, namespaceOf, type Ref } from "../../kube/objects.ts";
import { keepAliasPods, type AliasPods, type KeptPodsDeps } from "../aliases/kept-pods.ts";
import { observeFunction } from "../function/observe.ts";
import { RESTORE_GRACE_MS } from "../function/orphan-grace.ts";
import { unnamedSecretGraceMs } from "../pod/loaded-secrets.ts";
import { isProvisioned } from "../provisioned/labels.ts";
import type { Permits } from "../scaling/permits.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { strategyOfPods } from "../strategy/select.ts";
import type { PodLifecycle } from "./pod-lifecycle.ts";
import { isPackedPod, isWorker } from "../../api/workers.ts";
import { rebalance, type RebalanceDeps } from "../workers/rebalance.ts";

export interface ReaperDeps extends KeptPodsDeps, RebalanceDeps {
  lifecycle: PodLifecycle;
  scaler: Pick<Scaler, "isStarting" | "startsIn">;
  permits: Permits;
  log: Logger;
}

/** Begins a step for a pod. With `functionName`, the pod is retired for that function only. */
type BeginStep = (step: "retire" | "delete" | "replace", pod: FunctionPod, functionName?: string) => void;

/** Checks all pool pods every second, until `signal` aborts. */
export function runReaper(deps: ReaperDeps, signal: AbortSignal): Promise<void> {
  const { lifecycle, log } = deps;
  // Steps are not awaited, so a step that hangs on one tenant's pod delays neither the next sweep nor other
  // pods.
  const inProgress = new Set<string>();
  const begin: BeginStep = (step, pod, functionName) => {
    const { uid, name, namespace } = pod.metadata;
    if (inProgress.has(uid)) return;
    inProgress.add(uid);
    void (functionName ? lifecycle.retireFunction(pod, functionName, signal) : lifecycle[step](pod, signal))
      .catch(
        (error: unknown) => signal.aborted || log.warn(`cannot ${step} a pod`, { namespace, name, error }),
      )
      .finally(() => inProgress.delete(uid));
  };
  return periodic({ name: "pod-reaper", intervalMs: SECOND, log, signal }, () => sweep(deps, begin, signal));
}

async function sweep(deps: ReaperDeps, begin: BeginStep, signal: AbortSignal) {
  const { caches, idleTracker, scaler, permits } = deps;
  const tenantOf = (pod: FunctionPod) => caches.tenants.tenantOf(namespaceOf(pod));
  // Kubernetes starts and deletes the pods of a function's own Deployment.
  const inState = (state: PodState) =>
    caches.pods
      .all()
      .filter((pod) => stateOf(pod) === state && !isDeploymentBacked(pod) && caches.hasSynced(tenantOf(pod)));

  // A claimed pod with no start in progress was left by a failed load or a crashed executor. It is drained
  // and not deleted, because that executor may already have given its address to a router.
  for (const pod of inState("claimed")) if (!scaler.isStarting(pod)) begin("retire", pod);
  for (const pod of inState("warm")) if (isOrphaned(pod)) begin("delete", pod);
  // The workers of such a pod are retired with it.
  for (const pod of inState("void")) if (!isWorker(pod)) begin("retire", pod);

  const draining = inState("draining").filter((pod) => !isDeleting(pod));
  if (draining.length === 0 && !caches.pods.all().some((pod) => stateOf(pod) === "serving")) return;
  const drainingUids = draining.map((pod) => pod.metadata.uid);
  const usage = await idleTracker.pollRouters(drainingUids, signal);
  for (const pod of draining)
    if (!usage.inFlight.has(pod.metadata.uid) && (usage.complete || isOverdue(pod))) begin("delete", pod);
  permits.onRouterUsage(usage);

  const isFinished = (pod: FunctionPod) =>
    usage.stuck.has(pod.metadata.uid) ||
    (isUsed(pod) && !permits.isHeld(pod)) ||
    (functionsIn(pod).length === 0 && !isPackedPod(pod) && !scaler.isStarting(pod));
  const serving = inState("serving");
  for (const pod of serving) if (isFinished(pod)) begin("retire", pod);
  const { unneeded, replaced } = rebalance(serving, deps);
  for (const pod of unneeded) begin("retire", pod);
  for (const pod of replaced) begin("replace", pod);
  // A provisioned pod counts as in use, so its idle timeout begins when it loses the label.
  for (const pod of serving) if (isProvisioned(pod)) idleTracker.touch(pod);
  const aliasPods = keepAliasPods(deps, Date.now());
  for (const [tenant, pods] of groupBy(
    serving.filter((pod) => !unneeded.includes(pod)),
    tenantOf,
  ))
    scaleDownTenant(tenant, pods, aliasPods, deps, begin);
}

function scaleDownTenant(
  tenant: string,
  pods: FunctionPod[],
  { releasable, movingTenants }: AliasPods,
  deps: ReaperDeps,
  begin: BeginStep,
): void {
  const { budget, idleTracker, scaler } = deps;
  const kept = new Set(pods.filter((pod) => !isWorker(pod)));
  const instances = pods.flatMap((pod) => functionsIn(pod).map(({ name }) => ({ pod, name })));
  for (const [name, ofFunction] of groupBy(instances, (instance) => instance.name)) {
    const functionPods = ofFunction.map(({ pod }) => pod);
    const released = functionPods.filter((pod) => releasable.has(pod) && idleTracker.idleInMs([pod], 0) <= 0);
    for (const pod of [...released, ...unneededPods({ namespace: tenant, name }, functionPods, deps)]) {
      begin("retire", pod, name);
      kept.delete(pod);
    }
  }

  // The budget may have been lowered. This waits while a pod is starting, because a replacement takes one
  // extra pod. So does the move of an alias.
  const withinBudget = Math.max(budget.poolPodLimit(tenant), 0);
  if (kept.size <= withinBudget || scaler.startsIn(tenant).length > 0) return;
  const limit = withinBudget + Number(movingTenants.has(tenant) || budget.hasExtraReplica(tenant));
  const mostNeededFirst = [...kept].sort(
    (a, b) =>
      Number(releasable.has(a)) - Number(releasable.has(b)) || idleTracker.idleMs(a) - idleTracker.idleMs(b),
  );
  for (const pod of mostNeededFirst.slice(limit)) begin("retire", pod);
}

function unneededPods(ref: Ref, pods: FunctionPod[], { caches, idleTracker }: ReaperDeps): FunctionPod[] {
  const fn = caches.tenants.phaseOf(ref.namespace) === "active" ? caches.targets.get(ref) : undefined;
  if (!fn) return pods;
  const overdue = pods.filter((pod) => unnamedSecretGraceMs(pod, fn) <= 0);
  if (overdue.length > 0) return overdue;
  return strategyOfPods(fn, pods).scaleDown({
    fn,
    pods,
    idleTracker,
    observe: () => observeFunction(ref, caches),
  });
}

/**
 * Returns whether a warm pod was restored without its ReplicaSet, so that no pool counts it or keeps it up to
 * date.
 */
function isOrphaned({ metadata }: FunctionPod): boolean {
  const ageMs = Date.now() - Date.parse(metadata.creationTimestamp ?? "");
  return !metadata.ownerReferences?.length && ageMs > RESTORE_GRACE_MS;
}

function isOverdue({ metadata }: FunctionPod): boolean {
  return Date.now() > Date.parse(metadata.annotations?.[Annotation.drainUntil] ?? "");
}
