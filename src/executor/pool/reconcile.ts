/**
 * The Environment controller. It keeps one Deployment of warm pods for each Environment, in the tenant's
 * workload namespace.
 */

import { ASLEEP, INVALID_NAME, notServed, suspended } from "../../api/conditions.ts";
import { poolSizeOf } from "../../api/defaults.ts";
import { isFissionDeployment } from "../../api/fission-compat.ts";
import { isReady } from "../../api/function-pods.ts";
import { withIgnoredIfTrue } from "../../api/ignored-fields.ts";
import type { Environment } from "../../api/kinds.ts";
import { isDnsLabel } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import { hashObject } from "../../base/data.ts";
import { deleteChildren, type WriteContext } from "../../kube/children.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Controller, watch, type ControllerDeps } from "../../kube/controller.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { Tenant } from "../../tenancy/tenant-set.ts";
import { environmentWatches, workloadOwners } from "../cache/event-handlers.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { ignoredOf } from "../cache/transforms.ts";
import { applyWorkloadObject, RECHECK_MS } from "../deployment/apply.ts";
import { adopt, isStatusFrozen } from "../fission/adoption.ts";
import { OrphanGrace } from "../function/orphan-grace.ts";
import { unsafePodSpec } from "../function/resolve.ts";
import { statusDebouncer } from "../function/status-debounce.ts";
import { changedAtOf, hasCurrentReferences } from "../pod/changed-references.ts";
import type { PodDeadlines } from "../pod/deadlines.ts";
import { desiredPool, environmentRevision, poolRef } from "./desired.ts";
import { kubeletReferences, missingReference } from "./kubelet-references.ts";
import type { PoolSizes } from "./sizes.ts";
import { POOL_READY, poolCondition, warmPods } from "./status.ts";

export interface EnvironmentControllerDeps extends ControllerDeps {
  caches: ExecutorCaches;
  settings: PodSettings;
  deadlines: PodDeadlines;
  poolSizes: PoolSizes;
}

export function environmentController(deps: EnvironmentControllerDeps): Controller<Environment> {
  const { kube, caches, deadlines } = deps;
  const orphans = new OrphanGrace();
  const statusDelayOf = statusDebouncer(caches.environments);

  const controller: Controller<Environment> = new Controller(deps, {
    name: "environment",
    for: caches.environments,
    watches: [...environmentWatches(caches), watch(deps.poolSizes, (ref) => [ref])],
    initialRefs: () => workloadOwners(caches, "Environment"),
    // `reconcile` checks this itself, because it must also forget the Environments of a tenant that has left.
    hasSynced: () => true,
    async reconcile({ ref, object: env, signal }) {
      const tenant = caches.tenants.get(ref.namespace);
      if (!tenant || !caches.hasSynced(ref.namespace)) return void (env || orphans.forget(ref));
      const deletePools = () => deleteChildren({ kube, signal }, Deployments, caches.poolsOf(ref));

      if (tenant.phase !== "active") {
        // The status is written first, because a leaving tenant's RoleBindings are deleted as soon as its
        // pools are.
        const Ready = (tenant.phase === "suspended" ? suspended : notServed)(ref.namespace);
        if (env && !isStatusFrozen(env, caches))
          await controller.writeStatus(env, { conditions: { Ready } }, signal);
        await deadlines.enforce(caches.podsOfEnvironment(ref), signal);
        return void (await deletePools());
      }
      if (!env) {
        // The garbage collector does not delete a pool in a workload namespace, because that pool can have no
        // owner.
        const requeueAfterMs = orphans.remainingMs(ref, caches.poolsOf(ref));
        if (requeueAfterMs > 0) return { requeueAfterMs };
        await deletePools();
        return void orphans.forget(ref);
      }
      orphans.markOwnerSeen(ref);
      if (isDeleting(env)) return undefined;

      const Ready = await syncPool(env, tenant, deps, { kube, signal });
      const delayMs = statusDelayOf(env, [Ready.reason]);
      if (delayMs > 0) return { requeueAfterMs: delayMs };
      // The cause may be that the tenant's ServiceAccount or keys are missing.
      if (Ready.status === "False") caches.tenants.health.requestRepair(ref.namespace);
      return {
        conditions: isStatusFrozen(env, caches)
          ? undefined
          : { Ready: withIgnoredIfTrue(Ready, ignoredOf(env)) },
        requeueAfterMs: Ready.reason === "PoolRefused" ? RECHECK_MS : undefined,
      };
    },
  });
  return controller;
}

/** Creates, updates and deletes the Environment's pools. Returns its `Ready` condition. */
async function syncPool(
  env: Stored<Environment>,
  tenant: Tenant,
  { caches, settings, poolSizes }: EnvironmentControllerDeps,
  context: WriteContext,
): Promise<ConditionState> {
  const unsafe = unsafeSetting(env.spec.runtime);
  if (unsafe) return unsafePodSpec(unsafe, "spec.runtime");
  if (!isDnsLabel(env.metadata.name)) return INVALID_NAME;
  const pools = caches.poolsOf(refOf(env));
  if (poolSizeOf(env) === 0) {
    await deleteChildren(context, Deployments, pools);
    return ready("NoPool", "With a poolsize of 0 there are no warm pods.");
  }
  for (const pool of pools.filter(isFissionDeployment))
    await adopt(context, caches, pool, environmentRevision(env));

  const namespace = tenant.functionNamespace;
  const current = caches.deployments.get(poolRef({ namespace, name: env.metadata.name }));
  const changedAt = changedAtOf(pools);
  const pods = caches
    .podsOfEnvironment(refOf(env))
    .filter((pod) => namespaceOf(pod) === namespace && hasCurrentReferences(pod, changedAt));
  const size = poolSizes.sizeOf(env);
  const desired = desiredPool(env, current, settings, {
    namespace,
    changedAt,
    maxReplicas: Math.min(size, tenant.budget.functionPods ?? Infinity),
  });
  // A selector is immutable, and that of a restored Deployment may name an old UID or another tenant.
  if (current && hashObject([current.spec?.selector]) !== hashObject([desired.spec?.selector])) {
    await deleteChildren(context, Deployments, [current]);
    return poolCondition(env, undefined, pods);
  }

  const result = await applyWorkloadObject(context, caches.deployments, desired);
  if (result.outcome === "rejected")
    return stalled("PoolRefused", `Kubernetes refuses the pool's Deployment: ${result.error.message}`);
  const settled = result.outcome === "unchanged" ? current : undefined;
  // Functions may be starting from the other pools, so those stay until this pool has a ready pod.
  const others = pools.filter((pool) => pool !== current);
  if (settled && (size === 0 || warmPods(env, pods).some(isReady)))
    await deleteChildren(context, Deployments, others);
  const elsewhere = namespace === namespaceOf(env) ? [] : kubeletReferences(env);
  const withoutPods = poolSizes.isAsleep(env) ? ASLEEP : POOL_READY;
  return (
    missingReference(elsewhere, namespace, caches) ??
    (size === 0 ? withoutPods : poolCondition(env, settled, pods))
  );
}
