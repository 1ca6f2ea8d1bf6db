import { poolSizeOf } from "../../api/defaults.ts";
import { Environments, type Environment } from "../../api/kinds.ts";
import { isDnsLabel } from "../../api/names.ts";
import { INVALID_NAME } from "../../api/verdicts.ts";
import { MINUTE } from "../../base/time.ts";
import { hasStatus, type KubeClient } from "../../kube/client.ts";
import { ready, stalled, writeStatus, type Verdict } from "../../kube/conditions.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { Reconciler } from "../../kube/work-queue.ts";
import type { Inventory } from "../inventory.ts";
import { desiredPool, isUpToDate, poolRef } from "./desired.ts";
import { poolVerdict } from "./health.ts";
import type { PoolSettings } from "./pod-spec.ts";
import { unsafeSetting } from "./safety.ts";

/** Keeps one Deployment of warm pods for each Environment. */
export function environmentReconciler(
  kube: KubeClient,
  inventory: Inventory,
  settings: PoolSettings,
): Reconciler {
  const removePool = async (env: Ref, signal: AbortSignal) => {
    const pool = inventory.pools.get(poolRef(env));
    if (pool && !isDeleting(pool))
      await kube.delete(Deployments, refOf(pool), { uid: pool.metadata.uid, signal });
  };

  const syncPool = async (env: Stored<Environment>, signal: AbortSignal): Promise<Verdict> => {
    const unsafe = unsafeSetting(env);
    if (unsafe)
      return stalled("UnsafePodSpec", `Remove ${unsafe} from spec.runtime: function pods may not have it.`);
    if (!isDnsLabel(env.metadata.name)) return INVALID_NAME;
    if (poolSizeOf(env) === 0) {
      await removePool(refOf(env), signal);
      return ready("NoPool", "With a poolsize of 0 there are no warm pods.");
    }

    const current = inventory.pools.get(poolRef(refOf(env)));
    const desired = desiredPool(env, current, settings);
    if (isUpToDate(current, desired))
      return poolVerdict(env, current, inventory.podsOfEnvironment(refOf(env)));
    try {
      inventory.pools.refresh(await kube.apply(desired, { signal }));
    } catch (error) {
      // Server-side apply answers 500 to a field of the wrong name or type.
      const malformed = hasStatus(error, 500) && error.message.includes("typed patch object");
      if (!malformed && !hasStatus(error, 400, 403, 422)) throw error;
      return stalled("PoolRefused", `Kubernetes refuses the pool's Deployment: ${error.message}`);
    }
    return poolVerdict(env, undefined, inventory.podsOfEnvironment(refOf(env)));
  };

  return async (ref, signal) => {
    if (!inventory.knows(ref.namespace)) return undefined;
    if (inventory.tenants.phaseOf(ref.namespace) === "leaving") return void (await removePool(ref, signal));

    // A pool without its Environment is left to the garbage collector: during a restore, the pool comes first.
    const env = inventory.environments.get(ref);
    if (!env || isDeleting(env)) return undefined;

    const verdict = await syncPool(env, signal);
    await writeStatus({ kube, kind: Environments, signal }, env, { Ready: verdict });
    // What refused the Deployment may be a quota or a policy, whose change we would not see.
    return verdict.reason === "PoolRefused" ? { againInMs: MINUTE / 4 } : undefined;
  };
}
