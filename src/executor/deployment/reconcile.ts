/**
 * Keeps the Deployment, Service and autoscaler of a `newdeploy` or `container` function, as `decide.ts` says.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { Annotation } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { deleteChildren, type WriteContext } from "../../kube/children.ts";
import type { ApiError } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { Deployments, Pods, type Manifest } from "../../kube/kinds.ts";
import {
  isDeleting,
  namespaceOf,
  refOf,
  type KubeObject,
  type Ref,
  type Stored,
} from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { adopt, adoptedDeployment, hasReplaceAnnotation, specRevision } from "../fission/adoption.ts";
import { OrphanGrace } from "../function/orphan-grace.ts";
import type { FunctionState } from "../function/types.ts";
import type { PodDeadlines } from "../pod/deadlines.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import type { PodBudget } from "../scaling/pod-budget.ts";
import { applyWorkloadObject } from "./apply.ts";
import {
  decide,
  type DeploymentDecision,
  type DeploymentDemand,
  type DeploymentObservation,
  type DeploymentWrite,
} from "./decide.ts";
import { desiredAutoscaler, desiredService } from "./desired.ts";

export interface DeploymentReconcilerDeps {
  caches: ExecutorCaches;
  budget: PodBudget;
  idleTracker: IdleTracker;
  deadlines: PodDeadlines;
  settings: PodSettings;
}

export interface DeploymentResult {
  /** Why the API server has rejected one of the function's objects. */
  rejection?: ConditionState;
  requeueAfterMs?: number;
}

export const DEPLOYMENT_REJECTED = "DeploymentRefused";

/**
 * The Function controller calls this for every Function, because a `poolmgr` function may have an old
 * Deployment.
 */
export class DeploymentReconciler {
  readonly #deps: DeploymentReconcilerDeps;
  readonly #orphans = new OrphanGrace();

  constructor(deps: DeploymentReconcilerDeps) {
    this.#deps = deps;
  }

  async reconcile(
    context: WriteContext,
    ref: Ref,
    observed: FunctionState,
    demand: DeploymentDemand,
  ): Promise<DeploymentResult> {
    const { caches, budget, idleTracker, settings } = this.#deps;
    const [tenant, fn] = [caches.tenants.get(ref.namespace), caches.targets.get(ref)];
    if (!tenant || !caches.hasSynced(ref.namespace)) {
      if (!fn) this.#orphans.forget(ref);
      return {};
    }
    if (fn) this.#orphans.markOwnerSeen(ref);

    const observation: DeploymentObservation = {
      tenant,
      fn,
      function: observed,
      ...demand,
      settings,
      deployments: caches.deploymentsOf(ref),
      pods: caches.podsOfFunction(ref),
      deploymentNamed: (own) => caches.deployments.get(own),
      adopted: (resolved) => adoptedDeployment(resolved, caches),
      orphanGraceMs: (objects) => this.#orphans.remainingMs(ref, objects),
      idleInMs: (pods, timeoutMs) => idleTracker.idleInMs(pods, timeoutMs),
      budget: () => budget.shareOf(ref),
    };
    const decision = decide(observation, Date.now());
    const { write, replacePod, requeueAfterMs, requeueIfRejectedMs } = decision;
    const rejection = await (write ? this.#write(context, write, decision) : this.#delete(context, decision));
    if (replacePod) await deleteChildren(context, Pods, [replacePod]);
    if (!fn) this.#orphans.forget(ref);
    return rejection ? { rejection, requeueAfterMs: requeueIfRejectedMs } : { requeueAfterMs };
  }

  async #delete(context: WriteContext, decision: DeploymentDecision): Promise<undefined> {
    const { caches, deadlines } = this.#deps;
    const { stopPods = [], deletePods = [], deleteDeployments = [] } = decision;
    await deadlines.enforce(stopPods, context.signal);
    await deleteChildren(context, Pods, deletePods);
    for (const deployment of deleteDeployments.filter((each) => !isDeleting(each))) {
      // The Service and the autoscaler have the Deployment's name. After a restore, they may have no owner
      // reference.
      for (const cache of [caches.services, caches.autoscalers])
        await deleteChildren(context, cache.kind, [cache.get(refOf(deployment)) ?? []].flat());
      await deleteChildren(context, Deployments, [deployment]);
    }
  }

  /** Makes the decision's deletions and then its write. Returns why an object was rejected, if one was. */
  async #write(context: WriteContext, write: DeploymentWrite, decision: DeploymentDecision) {
    const { caches, budget } = this.#deps;
    const { resolved, range } = write;
    const result = await budget.withReservation(refOf(resolved.fn), range.replicas, async () => {
      await this.#delete(context, decision);
      if (write.type === "apply") return applyWorkloadObject(context, caches.deployments, write.desired);
      const current =
        write.type === "adopt"
          ? await adopt(context, caches, write.current, specRevision(resolved))
          : write.current;
      return { outcome: "applied", object: await this.#scale(context, current, range.replicas) } as const;
    });
    if (result.outcome === "rejected") return rejectionOf(Deployments.kind, result.error);
    if (write.type === "adopt") return undefined;

    const results = await Promise.allSettled([
      applyIfSynced(context, caches.services, desiredService(result.object)),
      applyIfSynced(context, caches.autoscalers, desiredAutoscaler(resolved.fn, result.object, range)),
    ]);
    for (const each of results) {
      if (each.status === "rejected") throw each.reason;
      if (each.value) return each.value;
    }
    return undefined;
  }

  /**
   * Sets the replicas. It also removes the `replace` annotation, because the template is up to date by now.
   */
  async #scale({ kube, signal }: WriteContext, current: Stored<Deployment>, replicas: number) {
    if (replicas === current.spec?.replicas && !hasReplaceAnnotation(current)) return current;
    // The patch is conditional, because it could otherwise undo a change by the autoscaler.
    const metadata = {
      resourceVersion: current.metadata.resourceVersion,
      annotations: { [Annotation.replace]: null },
    };
    const scaled = await kube.patch(
      Deployments,
      refOf(current),
      { metadata, spec: { replicas } },
      { signal },
    );
    this.#deps.caches.deployments.updateFromWrite(scaled);
    return scaled;
  }
}

/**
 * The watch of this kind opens with the namespace's first Deployment. The Function is queued again when it
 * has synced.
 */
async function applyIfSynced<T extends KubeObject>(
  context: WriteContext,
  cache: Informer<T>,
  desired: Manifest<T>,
) {
  if (!cache.isSynced(namespaceOf(desired))) return undefined;
  const result = await applyWorkloadObject(context, cache, desired);
  return result.outcome === "rejected" ? rejectionOf(desired.kind, result.error) : undefined;
}

function rejectionOf(kind: string, error: ApiError): ConditionState {
  return stalled(`${kind}Refused`, `Kubernetes refuses the function's ${kind}: ${error.message}`);
}
