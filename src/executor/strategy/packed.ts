/**
 * The strategy of `poolmgr` functions on a runtime with workers. Like `sharedStrategy`, it loads many functions into one
 * pod. Each has a worker there, which is scaled and replaced as a pod of its own would be.
 */

import { functionOf, isShared, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { groupOf } from "../../api/workers.ts";
import { hasReplaceAnnotation } from "../fission/adoption.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { packedPodsOf } from "../workers/packed-pods.ts";
import { freeWorkers, isBusy, type PackedPod } from "../workers/room.ts";
import { observePool, poolStrategy, warmCapacity } from "./pool.ts";
import type { ExecutorStrategy } from "./strategy.ts";

export const packedStrategy: ExecutorStrategy<ResolvedRuntimeFunction> = {
  ...poolStrategy,

  observe(resolved, serving, caches) {
    const { fn, env, group } = resolved;
    const { isOutdated, environmentPods } = observePool(resolved, caches);
    const outdated = serving.filter((pod) => isOutdated(pod) || isShared(pod));
    const isOwn = (worker: FunctionPod) =>
      functionOf(worker)?.name === fn.metadata.name && stateOf(worker) === "serving";
    // A further worker goes to another pod, so that a busy function spreads. So does one that is being moved.
    const excludes = (worker: FunctionPod) =>
      isOwn(worker) && (!outdated.includes(worker) || hasReplaceAnnotation(worker));
    // An update needs no room, or a function in a full pod would move with each one.
    const roomIn = (each: PackedPod) =>
      Math.max(freeWorkers(each, env), Number(each.workers.some(({ worker }) => isOwn(worker))));
    const packed = packedPodsOf(env, caches).filter(
      (each) =>
        groupOf(each.pod) === group &&
        !each.workers.some(({ worker }) => excludes(worker)) &&
        roomIn(each) > 0,
    );
    const podsThatAre = (busy: boolean) =>
      packed.filter((each) => isBusy(each, env) === busy).map(({ pod }) => pod);
    const { warm, blockingCondition } = warmCapacity(resolved, environmentPods, caches);
    const room = new Map(packed.map((each) => [each.pod, roomIn(each)]));
    for (const pod of group ? warm : []) room.set(pod, freeWorkers({ pod, workers: [] }, env));
    return {
      outdated,
      warm: [...podsThatAre(false), ...warm, ...podsThatAre(true)],
      room,
      blockingCondition: packed.length > 0 ? undefined : blockingCondition,
    };
  },
};
