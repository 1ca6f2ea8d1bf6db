/** The order of the steps that turn one warm pod into a function pod. */

import { isFissionPod } from "../../api/fission-compat.ts";
import { isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { FIRST_LOAD_PATH, SPECIALIZE_PATH } from "../../api/protocol.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { refOf } from "../../kube/objects.ts";
import type { FetcherClient, PodLoad } from "../pod/fetcher-client.ts";
import { specializationOf } from "../strategy/select.ts";
import type { PodLifecycle } from "./pod-lifecycle.ts";

export interface SpecializeDeps {
  lifecycle: Pick<PodLifecycle, "claim" | "markServing" | "claimAsServing" | "discard">;
  fetcher: FetcherClient;
  pods: Pick<Cache<FunctionPod>, "get">;
}

export type SpecializeResult =
  /**
   * A `lost` pod was deleted, or claimed for another function. That says nothing about this function's code.
   */
  { outcome: "serving" | "discarded" | "lost" } | { outcome: "failed"; condition: ConditionState };

/**
 * How long to wait for the code to load before the pod is relabelled. Relabelling makes the ReplicaSet start
 * a replacement, which competes for CPU with the load. After this time, the pod is relabelled anyway, so that
 * the pool refills.
 */
export const CLAIM_DELAY_MS = SECOND;

/**
 * Loads a function into a warm pod. When the code has loaded, `keepPod` says whether the pod serves or is
 * deleted.
 */
export async function specialize(
  deps: SpecializeDeps,
  load: PodLoad,
  keepPod: () => boolean,
): Promise<SpecializeResult> {
  const { lifecycle, fetcher } = deps;
  const { pod, resolved, signal } = load;
  const finish = async (step: "claimAsServing" | "markServing"): Promise<SpecializeResult> => {
    const isKept = keepPod();
    await (isKept ? lifecycle[step](pod, resolved, signal) : lifecycle.discard(pod, signal));
    return { outcome: isKept ? "serving" : "discarded" };
  };
  const attempt = linkedAbortController(signal);
  try {
    // On this path, Cladding's fetcher accepts only one load, so the pod need not be claimed first. Fission's
    // fetcher does not have the path.
    const mayLoadFirst = specializationOf(resolved).loadsBeforeClaim && !isFissionPod(pod);
    const loading = mayLoadFirst ? fetcher(FIRST_LOAD_PATH, { ...load, signal: attempt.signal }) : undefined;
    const hasLoaded = loading?.then(
      ({ failure }) => !failure,
      () => false,
    );
    if (hasLoaded && (await Promise.race([hasLoaded, sleepOrAbort(CLAIM_DELAY_MS, attempt.signal)])))
      return await finish("claimAsServing");

    // The pod is claimed after a failed load too, because its pool cannot use it any more.
    if (!(await claim(deps, load))) return { outcome: "lost" };
    const { failure: condition } = await (loading ?? fetcher(SPECIALIZE_PATH, load));
    return condition ? { outcome: "failed", condition } : await finish("markServing");
  } finally {
    attempt.abort();
  }
}

/**
 * Claims the pod, and retries after a conflict for as long as the pod is still warm. Returns whether it
 * succeeded.
 */
async function claim(
  { lifecycle, pods }: SpecializeDeps,
  { pod, resolved, signal }: PodLoad,
): Promise<boolean> {
  for (let seen = pod; !(await lifecycle.claim(seen, resolved, signal));) {
    // The cached pod was out of date. The pause lets the watch catch up.
    await sleepOrAbort(10);
    const latest = pods.get(refOf(pod));
    if (latest?.metadata.uid !== pod.metadata.uid || stateOf(latest) !== "warm" || !isReady(latest))
      return false;
    seen = latest;
  }
  return true;
}
