/** Finds an Environment's packed pods that may take workers, with what each worker uses. */

import { isRoutable, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { executorTypeOf } from "../../api/defaults.ts";
import { Environments, type Environment } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { isPackedPod, workerNameOf } from "../../api/workers.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { changedAtOf } from "../pod/changed-references.ts";
import { environmentRevision } from "../pool/desired.ts";
import { mayStayTest } from "../strategy/pool.ts";
import type { PackedPod } from "./room.ts";

/** The fullest pod is first, so that the others become empty. */
export function packedPodsOf(env: Stored<Environment>, caches: ExecutorCaches): PackedPod[] {
  const pools = caches.poolsOf(refOf(env));
  const [revision, mayStay] = [environmentRevision(env), mayStayTest(env, changedAtOf(pools), caches)];
  // After an upgrade of Cladding, a pod keeps its workers, and new ones start in a pod of the new version.
  const hashes = pools.map(({ spec }) => spec?.template.metadata?.annotations?.[Annotation.podSpecHash]);
  const isCurrent = ({ metadata: { annotations = {} } }: FunctionPod) =>
    annotations[Annotation.environmentRevision] === revision &&
    (pools.length === 0 || hashes.includes(annotations[Annotation.podSpecHash]));
  return caches
    .podsOfEnvironment(refOf(env))
    .filter((pod) => isPackedPod(pod) && isRoutable(pod) && isCurrent(pod) && mayStay(pod))
    .map((pod) => {
      const usage = caches.workerUsage.get(pod.metadata.uid);
      const withUsage = (worker: FunctionPod) => {
        const used = usage?.get(workerNameOf(worker));
        // A worker that is stuck in a loop would otherwise keep its replacement out of the pod.
        return { worker, usage: used && stateOf(worker) !== "serving" ? { ...used, cpuCores: 0 } : used };
      };
      return { pod, workers: caches.pods.workersIn(pod).map(withUsage) };
    })
    .sort((a, b) => b.workers.length - a.workers.length);
}

/** Returns the Environment's functions that take their pods from its pool. */
export function pooledFunctionsOf(env: Stored<Environment>, caches: ExecutorCaches) {
  return caches
    .functionsUsing(Environments, refOf(env))
    .flatMap((ref) => caches.targets.get(ref) ?? [])
    .filter((fn) => executorTypeOf(fn) === "poolmgr");
}
