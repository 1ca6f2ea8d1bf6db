/** Computes a Function's `RolledOut` condition: whether a new request can still reach a pod of other code. */

import { isUnadopted, revisionIn, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Packages, type Fn } from "../../api/kinds.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  type ConditionState,
} from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { revisionOf } from "../deployment/desired.ts";
import { adoptedDeployment, fissionPodRevision } from "../fission/adoption.ts";
import type { PodLifecycle } from "../pool/pod-lifecycle.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import { RetiredPods } from "../scaling/retired-pods.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { packageRefOf } from "./resolve.ts";
import type { FunctionState, ResolvedFunction } from "./types.ts";

export interface RolloutDeps {
  kube: KubeClient;
  caches: ExecutorCaches;
  lifecycle: PodLifecycle;
  idleTracker: IdleTracker;
  /** Returns the scaler, which exists only while this executor is the leader. */
  scaler: () => Scaler | undefined;
}

const ROLLED_OUT = ready("RolledOut", "No new request gets earlier code.");
const REPLACING = progressing("Replacing", "Earlier code may still get new requests.");

/** No event follows this condition, so the caller must check again. */
export const WAITING_FOR_ROUTERS = progressing(
  "WaitingForRouters",
  "A router has not yet confirmed that it has stopped using the pods of earlier code.",
);

/** How long a reconcile waits for the routers. A router that does not respond must not hold up other Functions. */
export const ROUTER_WAIT_MS = SECOND / 4;

export class Rollouts {
  readonly #deps: RolloutDeps;
  readonly #retired: RetiredPods;

  constructor(deps: RolloutDeps) {
    this.#deps = deps;
    this.#retired = new RetiredPods(deps.caches, deps.idleTracker);
  }

  async conditionOf(
    fn: Stored<Fn>,
    observed: FunctionState,
    Ready: ConditionState,
    signal: AbortSignal,
  ): Promise<ConditionState> {
    const { resolved, fallback } = observed;
    const pending = Ready.status === "False" ? { ...Ready, message: "See the condition Ready." } : REPLACING;
    if (!resolved || fallback || podsOfOtherCode(resolved, this.#deps.caches).length > 0) return pending;
    if (fn.status?.revision === resolved.revision && currentCondition(fn, "RolledOut")?.status === "True")
      return ROLLED_OUT;
    if (this.#mayStartOtherCode(resolved)) return pending;

    const [isConfirmed, isBehind] = await Promise.all([
      Promise.race([this.#retired.confirm(refOf(fn), signal), sleepOrAbort(ROUTER_WAIT_MS, signal)]),
      this.#isPackageCacheBehind(resolved, signal),
    ]);
    return isBehind ? pending : isConfirmed ? ROLLED_OUT : WAITING_FOR_ROUTERS;
  }

  /** Returns whether a load that is in progress, or an old ReplicaSet, may still add a pod of other code. */
  #mayStartOtherCode(resolved: ResolvedFunction): boolean {
    const { caches, lifecycle, scaler } = this.#deps;
    const { fn, revision } = resolved;
    const starts = (scaler()?.startsIn(namespaceOf(fn)) ?? []).filter(
      (start) => start.resolved.fn.metadata.name === fn.metadata.name && start.resolved.revision !== revision,
    );
    // Once the current code has loaded, `Specializer` discards a pod that finishes loading other code.
    if (
      starts.some((start) => !lifecycle.isSuperseded(start.resolved) || lifecycle.isBeingWritten(start.pod))
    )
      return true;
    if (adoptedDeployment(resolved, caches)) return false;
    return caches.deploymentsOf(refOf(fn)).some((deployment) => {
      const { observedGeneration, replicas = 0, updatedReplicas = 0 } = deployment.status ?? {};
      if (deployment.spec?.replicas === 0 && replicas === 0) return false;
      const isSettled = observedGeneration === deployment.metadata.generation && replicas === updatedReplicas;
      return revisionOf(deployment) !== revision || !isSettled;
    });
  }

  /**
   * A client changes the Package before the Function, but their watches are independent. With an old Package in the
   * cache, the earlier code would look like that of the new generation.
   */
  async #isPackageCacheBehind({ fn, env }: ResolvedFunction, signal: AbortSignal): Promise<boolean> {
    if (!env || !findCondition(fn, "RolledOut")) return false;
    const { kube, caches } = this.#deps;
    const { namespace, name } = packageRefOf(fn);
    const cached = caches.packages.get({ namespace, name });
    const scope = { namespace, fieldSelector: `metadata.name=${name}`, metadataOnly: true };
    const [stored] = (await kube.list(Packages, scope, { signal })).items;
    return !stored || !cached || (stored.metadata.generation ?? 0) > (cached.metadata.generation ?? 0);
  }
}

/** Returns the function's pods of another revision that get requests, or that would get them once they are ready. */
export function podsOfOtherCode(resolved: ResolvedFunction, caches: ExecutorCaches): FunctionPod[] {
  if (adoptedDeployment(resolved, caches)) return [];
  const revisionOfPod = (pod: FunctionPod) =>
    isUnadopted(pod) ? fissionPodRevision(pod, resolved) : revisionIn(pod, resolved.fn);
  return caches
    .podsOfFunction(refOf(resolved.fn))
    .filter(
      (pod) => ["serving", "starting"].includes(stateOf(pod)) && revisionOfPod(pod) !== resolved.revision,
    );
}
