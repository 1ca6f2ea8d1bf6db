/** The order of the steps that turn one warm pod into a function pod. */
import { isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { refOf } from "../../kube/objects.ts";
import type { Errand } from "../pod/fetcher-client.ts";
import type { Plan } from "../function/resolve.ts";
import { NeedsClaimError, type PodActions } from "./pod-lifecycle.ts";

export interface Tools {
  actions: Pick<PodActions, "claim" | "load" | "loadUnclaimed" | "markServing" | "claimAsServing">;
  pods: Pick<Cache<FunctionPod>, "get">;
  errand?: Errand;
}

/** A claim has the pool start another pod, which competes with all loads under way. A longer one does not hold that up. */
const HEAD_START_MS = SECOND;

/** "lost" is a pod that has gone, or gone to someone else, which says nothing about the function. */
export async function specialize(
  tools: Tools,
  pod: FunctionPod,
  plan: Plan,
  signal: AbortSignal,
): Promise<"serving" | "lost" | ConditionState> {
  const { actions, errand } = tools;
  const attempt = linkedAbortController(signal);
  try {
    const loading = actions.loadUnclaimed(pod, plan, attempt.signal, errand);
    const hasLoaded = loading.then(
      (refused) => !refused,
      () => false,
    );
    if (await Promise.race([hasLoaded, sleepOrAbort(HEAD_START_MS, attempt.signal)])) {
      await actions.claimAsServing(pod, plan, signal);
      return "serving";
    }

    // After a failure too, since the pod is of no use to its pool any more.
    if (!(await claim(tools, pod, plan, signal))) return "lost";
    const refused = await loading.catch((error: unknown) => {
      if (error instanceof NeedsClaimError) return actions.load(pod, plan, signal, errand);
      throw error;
    });
    if (!refused) await actions.markServing(pod, plan, signal);
    return refused ?? "serving";
  } finally {
    attempt.abort();
  }
}

async function claim(
  { actions, pods }: Tools,
  pod: FunctionPod,
  plan: Plan,
  signal: AbortSignal,
): Promise<boolean> {
  for (let seen = pod; !(await actions.claim(seen, plan, signal));) {
    // Our view of the pod was behind. The pause lets the watch catch up.
    await sleepOrAbort(10);
    const latest = pods.get(refOf(pod));
    if (latest?.metadata.uid !== pod.metadata.uid || stateOf(latest) !== "warm" || !isReady(latest))
      return false;
    seen = latest;
  }
  return true;
}
