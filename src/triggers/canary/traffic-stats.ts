/** Asks every router how many requests a route or alias has sent to a function or version, and how many of them failed. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { ALIAS_STATS_PATH } from "../../api/alias-targets.ts";
import { isReady, transformPod } from "../../api/function-pods.ts";
import { Label, Port } from "../../api/names.ts";
import { CANARY_STATS_PATH, type CanaryStats } from "../../api/protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { containsFields } from "../../base/data.ts";
import { httpClient, requestJson } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, selector, type Ref } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { TrafficStats, Weights } from "./step.ts";

interface TrafficQuery {
  /** The HTTPTrigger or FunctionAlias that splits the requests. */
  ref: Ref;
  isAlias: boolean;
  weights: Weights;
  functionName: string;
}

/** Returns the sum of all ready routers' counts for the function, since the route or alias got these weights. */
export async function fetchTrafficStats(
  context: KeyedContext,
  query: TrafficQuery,
  signal: AbortSignal,
): Promise<TrafficStats> {
  const { weights, functionName } = query;
  const scope = { namespace: context.controlPlane, labelSelector: selector({ [Label.component]: "router" }) };
  const { items } = await context.kube.list(Pods, scope, { signal, transform: transformPod });
  const total: TrafficStats = { calls: 0, failures: 0 };
  await Promise.all(
    items
      .filter((pod) => isReady(pod) && !isDeleting(pod))
      .map(async (pod) => {
        const stats = await fetchFromRouter(context, pod, query, signal).catch(() => undefined);
        const counts =
          stats && containsFields(stats.weights, weights) ? stats.counts[functionName] : undefined;
        if (!counts) total.missingRouter = pod.metadata.name;
        total.calls += counts?.calls ?? 0;
        total.failures += counts?.failures ?? 0;
      }),
  );
  return total;
}

async function fetchFromRouter(
  { addresses, keys }: KeyedContext,
  pod: Pod,
  { ref, isAlias }: TrafficQuery,
  signal: AbortSignal,
) {
  const origin = addresses.pod(pod, Port.routerInternal);
  if (!origin) return undefined;
  const request = signedPost(
    keys?.("router-internal")[0],
    isAlias ? ALIAS_STATS_PATH : CANARY_STATS_PATH,
    ref,
    signal,
  );
  return requestJson<CanaryStats>(httpClient(origin), request, { timeoutMs: 5 * SECOND });
}
