import type { Deployment } from "kubernetes-types/apps/v1.js";
import { poolSizeOf } from "../../api/defaults.ts";
import { isReady } from "../../api/function-pods.ts";
import { withIgnored } from "../../api/ignored-fields.ts";
import { Environments, type Environment } from "../../api/kinds.ts";
import { isDnsLabel } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { requireOwnName } from "../../api/pods/reserved-names.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { isFissionDeployment } from "../../api/fission-compat.ts";
import { INVALID_NAME, notServed, suspended } from "../../api/conditions.ts";
import { hashObject } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { ready, stalled, writeStatus, type ConditionState } from "../../kube/conditions.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { Reconciler } from "../../kube/work-queue.ts";
import type { Tenant } from "../../tenancy/tenant-set.ts";
import { adopt, isHeldBack } from "../fission/adoption.ts";
import type { Deadlines } from "../pod/deadlines.ts";
import type { Inventory } from "../cache/informers.ts";
import { Orphans } from "../function/orphan-grace.ts";
import { rightOfWay } from "../function/status-debounce.ts";
import { ignoredOf } from "../cache/transforms.ts";
import { desiredPool, environmentRevision, poolRef } from "./desired.ts";
import { poolVerdict, warmPods } from "./status.ts";
import { missingReference } from "./kubelet-references.ts";

/** Keeps one Deployment of warm pods for each Environment, where its tenant's pods run. */
export function environmentReconciler(
  kube: KubeClient,
  inventory: Inventory,
  settings: PodSettings,
  deadlines: Deadlines,
): Reconciler {
  const orphans = new Orphans();
  const waitOf = rightOfWay(inventory.environments);

  const remove = async (pools: Stored<Deployment>[], signal: AbortSignal) => {
    for (const pool of pools.filter((each) => !isDeleting(each)))
      await kube.delete(Deployments, refOf(pool), { uid: pool.metadata.uid, signal });
  };

  /** The garbage collector does this for a pool beside its Environment, but no owner can be in another namespace. */
  const removeOrphans = async (ref: Ref, signal: AbortSignal) => {
    const pools = inventory.poolsOf(ref);
    const requeueAfterMs = orphans.patienceWith(ref, pools);
    if (requeueAfterMs > 0) return { requeueAfterMs };
    await remove(pools, signal);
    orphans.forget(ref);
    return undefined;
  };

  const syncPool = async (
    env: Stored<Environment>,
    tenant: Tenant,
    signal: AbortSignal,
  ): Promise<ConditionState> => {
    const unsafe = unsafeSetting(env.spec.runtime);
    if (unsafe)
      return stalled("UnsafePodSpec", `Remove ${unsafe} from spec.runtime: function pods may not have it.`);
    if (!isDnsLabel(env.metadata.name)) return INVALID_NAME;
    const pools = inventory.poolsOf(refOf(env));
    if (poolSizeOf(env) === 0) {
      await remove(pools, signal);
      return ready("NoPool", "With a poolsize of 0 there are no warm pods.");
    }

    for (const pool of pools.filter(isFissionDeployment))
      await adopt({ kube, inventory }, pool, environmentRevision(env), signal);

    const namespace = tenant.functionNamespace;
    const current = inventory.deployments.get(poolRef({ namespace, name: env.metadata.name }));
    const pods = inventory.podsOfEnvironment(refOf(env)).filter((pod) => namespaceOf(pod) === namespace);
    const desired = desiredPool(env, current, settings, { namespace, largest: tenant.budget.functionPods });
    // A selector cannot be changed. One that was restored may name an old UID, or another tenant.
    if (current && hashObject([current.spec?.selector]) !== hashObject([desired.spec?.selector])) {
      await remove([current], signal);
      return poolVerdict(env, undefined, pods);
    }
    if (isUpToDate(current, desired)) {
      // New before old: until now, functions may have been starting from one of the others.
      if (warmPods(env, pods).some(isReady))
        await remove(
          pools.filter((pool) => pool !== current),
          signal,
        );
      return poolVerdict(env, current, pods, missingReference(env, namespace, inventory));
    }
    try {
      if (!current) await requireOwnName(kube, desired, signal);
      inventory.deployments.updateFromWrite(await kube.apply(desired, { signal }));
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      return stalled("PoolRefused", `Kubernetes refuses the pool's Deployment: ${error.message}`);
    }
    return poolVerdict(env, undefined, pods, missingReference(env, namespace, inventory));
  };

  return async (ref, signal) => {
    const [tenant, env] = [inventory.tenants.get(ref.namespace), inventory.environments.get(ref)];
    if (!tenant || !inventory.knows(ref.namespace)) return void (env || orphans.forget(ref));
    const report = async (Ready: ConditionState) => {
      if (env && !isHeldBack(env, inventory))
        await writeStatus({ kube, kind: Environments, signal }, env, { Ready });
    };

    if (tenant.phase !== "active") {
      // The status first, since a leaving tenant's rights go as soon as its pools have.
      await report((tenant.phase === "suspended" ? suspended : notServed)(ref.namespace));
      await deadlines.enforce(inventory.podsOfEnvironment(ref), signal);
      return void (await remove(inventory.poolsOf(ref), signal));
    }
    if (!env) return removeOrphans(ref, signal);
    orphans.sawOwner(ref);
    if (isDeleting(env)) return undefined;

    const Ready = await syncPool(env, tenant, signal);
    const waitMs = waitOf(env, [Ready.reason]);
    if (waitMs > 0) return { requeueAfterMs: waitMs };
    await report(withIgnored(Ready, ignoredOf(env)));
    // The pods may lack their account or their keys.
    if (Ready.status === "False") inventory.tenants.health.requestRepair(ref.namespace);
    // What refused the Deployment may be a quota or a policy, whose change we would not see.
    return Ready.reason === "PoolRefused" ? { requeueAfterMs: MINUTE / 4 } : undefined;
  };
}
