/**
 * Counts a tenant's pods against its `functionPods` budget: the pods taken from pools, and the replicas of
 * Deployments.
 */

import { functionOf, isShared, type FunctionPod } from "../../api/function-pods.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { extraReplicaOf, hasExtraReplica } from "../aliases/extra-replica.ts";
import { isClaimedFromPool, replicasOf, type ExecutorCaches } from "../cache/informers.ts";
import type { DeploymentShare } from "../deployment/replicas.ts";

/**
 * While more than half of a budget is free, changes in its use are collected for this long before they are
 * reported.
 */
const BATCH_MS = 5 * SECOND;

export class PodBudget {
  readonly #caches: ExecutorCaches;
  /**
   * The replicas that are being written, by tenant and function name. They let a tenant's functions scale in
   * parallel.
   */
  readonly #reserved = new Map<string, Map<string, number>>();

  constructor(caches: ExecutorCaches) {
    this.#caches = caches;
  }

  usedBy(tenant: string): number {
    return this.#caches.claimedPodsIn(tenant).length + this.#replicasIn(tenant);
  }

  /**
   * Returns how many pods the tenant may take from pools in total. It is negative if the replicas exceed the
   * budget.
   */
  poolPodLimit(tenant: string): number {
    const limit = this.#limitOf(tenant);
    return limit === undefined ? Infinity : limit - this.#replicasIn(tenant);
  }

  /**
   * Returns how many more pods the tenant may start. `starts` are in progress, and those that are trials do
   * not count.
   */
  freePods(tenant: string, starts: { pod: FunctionPod; isTrial: boolean }[]): number {
    if (this.#limitOf(tenant) === undefined) return Infinity;
    const counted = new Set(this.#caches.claimedPodsIn(tenant).map(({ metadata }) => metadata.uid));
    for (const { pod, isTrial } of starts)
      if (!isShared(pod)) counted[isTrial ? "delete" : "add"](pod.metadata.uid);
    return this.poolPodLimit(tenant) - counted.size;
  }

  exceededMessage(tenant: string): string {
    return `Tenant ${tenant} is using all ${this.#limitOf(tenant) ?? 0} pod(s) of its functionPods budget.`;
  }

  /** Returns the part of the budget that a function's Deployment may use. */
  shareOf(fn: Ref): DeploymentShare {
    if (this.#limitOf(fn.namespace) === undefined) return { share: Infinity, pooled: 0 };
    const replicas = (name: string) => replicasOf(this.#caches.deploymentsOf({ ...fn, name }));
    let pending = 0;
    for (const [name, reserved] of this.#reserved.get(fn.namespace) ?? [])
      pending += Math.max(reserved - replicas(name), 0);
    // The function's own pool pods do not count, because its Deployment is about to replace them.
    const own = new Set(this.#caches.podsOfFunction(fn));
    const pooled = this.#caches.claimedPodsIn(fn.namespace).filter((pod) => !own.has(pod)).length;
    const share = this.poolPodLimit(fn.namespace) + replicas(fn.name) - pending;
    const isFull = share - pooled <= replicas(fn.name);
    // A write in progress may be that of the extra replica, which the caches do not show yet.
    const ofWrite = pending > 0 ? "keep" : undefined;
    const extraReplica = isFull ? (extraReplicaOf(fn, this.#caches) ?? ofWrite) : undefined;
    return { share, pooled, isProvisional: pending > 0, extraReplica };
  }

  /** Returns whether one of the tenant's replicas may exceed the budget, because it ends with an alias's move. */
  hasExtraReplica(tenant: string): boolean {
    return this.#limitOf(tenant) !== undefined && hasExtraReplica(tenant, this.#caches);
  }

  /**
   * Counts `replicas` for the function while `write` runs. There must be no `await` between `shareOf` and
   * this call, and `write` must put its result in the cache.
   */
  async withReservation<T>({ namespace, name }: Ref, replicas: number, write: () => Promise<T>): Promise<T> {
    const reserved = getOrCreate(this.#reserved, namespace, () => new Map<string, number>());
    reserved.set(name, replicas);
    try {
      return await write();
    } finally {
      reserved.delete(name);
      if (reserved.size === 0) this.#reserved.delete(namespace);
    }
  }

  /**
   * Calls `listener` for each function whose maximum replicas may have changed because of other functions'
   * pods.
   */
  onShareChange(listener: (fn: Ref) => void): void {
    const { tenants, targets, pods, deployments } = this.#caches;
    /** `minFree` is the lowest number of free pods that the tenant has had since the last report. */
    const batches = new Map<string, { minFree: number; timer?: NodeJS.Timeout }>();

    const report = (tenant: string, batch: { minFree: number }) => {
      batches.delete(tenant);
      for (const deployment of this.#caches.deploymentsIn(tenant)) {
        const ref = tenants.toTenantRef(functionOf(deployment));
        const strategy = ref && targets.get(ref)?.spec.InvokeStrategy?.ExecutionStrategy;
        const maxReplicas = Math.max(strategy?.MaxScale ?? 0, strategy?.MinScale ?? 0, 1);
        if (ref && maxReplicas - replicasOf([deployment]) > batch.minFree) listener(ref);
      }
    };
    const onUseChange = (object: Stored, added: number) => {
      const tenant = tenants.tenantOf(namespaceOf(object));
      const limit = this.#limitOf(tenant);
      if (added === 0 || !limit) return;
      const free = limit - this.usedBy(tenant);
      const batch = getOrCreate(batches, tenant, () => ({ minFree: free, timer: undefined }));
      batch.minFree = Math.min(batch.minFree, free, free + added);
      if (batch.minFree > limit / 2)
        return void (batch.timer ??= setTimeout(report, BATCH_MS, tenant, batch).unref());
      clearTimeout(batch.timer);
      report(tenant, batch);
    };

    const count = (pod: FunctionPod | undefined) => Number(pod !== undefined && isClaimedFromPool(pod));
    pods.onChange(({ object, previous, deleted }) =>
      onUseChange(object, (deleted ? 0 : count(object)) - count(previous)),
    );
    deployments.onChange(({ object, previous, deleted }) => {
      if (functionOf(object))
        onUseChange(object, replicasOf(deleted ? [] : [object]) - replicasOf(previous ? [previous] : []));
    });
  }

  #limitOf(tenant: string): number | undefined {
    return this.#caches.tenants.get(tenant)?.budget.functionPods;
  }

  #replicasIn(tenant: string): number {
    return replicasOf(this.#caches.deploymentsIn(tenant));
  }
}
