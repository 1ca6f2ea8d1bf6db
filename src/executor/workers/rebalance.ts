/** Finds the packed pods that are no longer needed, and the workers and pods that should be replaced elsewhere. */

import { environmentOf, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { groupOf, isPackedPod } from "../../api/workers.ts";
import { Annotation } from "../../api/names.ts";
import { groupBy } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { keyOf, namespaceOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { hasReplaceAnnotation } from "../fission/adoption.ts";
import type { PoolSizes } from "../pool/sizes.ts";
import type { PodBudget } from "../scaling/pod-budget.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { groupFor } from "./groups.ts";
import { packedPodsOf, pooledFunctionsOf } from "./packed-pods.ts";
import { freeWorkers, isBusy, podToEmpty, workerToMove, type PackedPod } from "./room.ts";

export interface RebalanceDeps {
  caches: ExecutorCaches;
  budget: PodBudget;
  poolSizes: PoolSizes;
  scaler: Pick<Scaler, "isStarting">;
}

/** A pod is not emptied while it is new, because the load that it was added for may come back. */
const MIN_AGE_MS = 2 * MINUTE;

/** `pods` are the serving pods and workers of tenants whose caches have synced. */
export function rebalance(
  pods: FunctionPod[],
  deps: RebalanceDeps,
): { unneeded: FunctionPod[]; replaced: FunctionPod[] } {
  const { caches, scaler } = deps;
  const [unneeded, replaced]: [FunctionPod[], FunctionPod[]] = [[], []];
  const environmentRefOf = (pod: FunctionPod) =>
    caches.tenants.toTenantRef(environmentOf(pod)) ?? { namespace: "", name: "" };
  for (const ofEnvironment of groupBy(pods.filter(isPackedPod), (pod) =>
    keyOf(environmentRefOf(pod)),
  ).values()) {
    const env = ofEnvironment[0] && caches.environments.get(environmentRefOf(ofEnvironment[0]));
    const usable = env ? packedPodsOf(env, caches) : [];
    const empty = ofEnvironment.filter(
      (pod) => caches.pods.workersIn(pod).length === 0 && !scaler.isStarting(pod),
    );
    const kept = env && empty.length > 0 ? podsForColdStarts(env, usable, deps) : [];
    unneeded.push(...empty.filter((pod) => !kept.includes(pod)));
    if (env) replaced.push(...toReplace(env, usable, deps));
  }
  return { unneeded, replaced };
}

/** Returns the pod in which each group's next worker would start. Such a pod stays while it is empty. */
function podsForColdStarts(
  env: Stored<Environment>,
  usable: PackedPod[],
  { caches, budget, poolSizes }: RebalanceDeps,
) {
  const tenant = namespaceOf(env);
  if (
    caches.tenants.phaseOf(tenant) !== "active" ||
    poolSizes.isAsleep(env) ||
    budget.freePods(tenant, []) <= 0
  )
    return [];
  const groups = new Set(pooledFunctionsOf(env, caches).map((fn) => groupFor(fn, env, caches)));
  const withRoom = usable.filter((each) => freeWorkers(each, env) > 0 && !isBusy(each, env));
  return [...groups].flatMap((group) => withRoom.find(({ pod }) => groupOf(pod) === group)?.pod ?? []);
}

/** One worker or pod of a group moves at a time, and only while the tenant's budget has room for that. */
function toReplace(env: Stored<Environment>, usable: PackedPod[], { budget }: RebalanceDeps): FunctionPod[] {
  const isSettled = ({ worker, usage }: PackedPod["workers"][number]) =>
    usage && stateOf(worker) === "serving" && !hasReplaceAnnotation(worker);
  const isOld = ({ pod }: PackedPod) =>
    Date.now() - Date.parse(pod.metadata.annotations?.[Annotation.claimedAt] ?? "") > MIN_AGE_MS;
  const settled = usable.filter(({ workers }) => workers.every(isSettled));
  return [...groupBy(settled, ({ pod }) => groupOf(pod)).values()].flatMap((pods) => {
    const crowded = pods.map((each) => workerToMove(each, env)).find(Boolean);
    if (crowded) return budget.freePods(namespaceOf(env), []) > 0 ? crowded : [];
    return podToEmpty(pods.filter(isOld), env) ?? [];
  });
}
