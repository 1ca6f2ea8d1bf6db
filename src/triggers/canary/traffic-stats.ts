import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady, transformPod } from "../../api/function-pods.ts";
import { Label, Port } from "../../api/names.ts";
import { CANARY_STATS_PATH, type CanaryStats } from "../../api/protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { containsFields, parseJson } from "../../base/data.ts";
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, selector, type Ref } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Traffic, Weights } from "./step.ts";

export interface Question {
  route: Ref;
  weights: Weights;
  fn: string;
}

/** What all routers together have sent to one function of a route, since it has had these weights. */
export async function trafficOf(
  context: KeyedContext,
  { route, weights, fn }: Question,
  signal: AbortSignal,
): Promise<Traffic> {
  const scope = { namespace: context.controlPlane, labelSelector: selector({ [Label.component]: "router" }) };
  const { items } = await context.kube.list(Pods, scope, { signal, transform: transformPod });
  const traffic: Traffic = { calls: 0, failures: 0 };
  await Promise.all(
    items
      .filter((pod) => isReady(pod) && !isDeleting(pod))
      .map(async (pod) => {
        const tally = await ask(context, pod, route, signal).catch(() => undefined);
        const count = tally && containsFields(tally.weights, weights) ? tally.counts[fn] : undefined;
        if (!count) traffic.silent = pod.metadata.name;
        traffic.calls += count?.calls ?? 0;
        traffic.failures += count?.failures ?? 0;
      }),
  );
  return traffic;
}

async function ask({ addresses, keys }: KeyedContext, pod: Pod, route: Ref, signal: AbortSignal) {
  const origin = addresses.pod(pod, Port.routerInternal);
  if (!origin) return undefined;
  return withDeadline(5 * SECOND, signal, async (limit) => {
    const answer = await httpClient(origin)(
      signedPost(keys?.("router-internal")[0], CANARY_STATS_PATH, route, limit),
    );
    const text = await textOf(answer);
    return isSuccess(answer) ? (parseJson(text) as CanaryStats | undefined) : undefined;
  });
}
