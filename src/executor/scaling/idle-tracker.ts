import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady, type FunctionPod } from "../../api/function-pods.ts";
import { Label, Port } from "../../api/names.ts";
import { POD_USAGE_PATH, type PodUsageRequest, type PodUsageResponse } from "../../api/protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { getOrCreate } from "../../base/data.ts";
import { httpClient, requestJson } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KeyedContext } from "../../component/context.ts";

export interface RouterUsage {
  inFlight: Set<string>;
  stuck: Set<string>;
  /** Whether every router answered. Only then is a pod that is not in flight certain to be idle. */
  complete: boolean;
}

const ROUTER_TIMEOUT_MS = 2 * SECOND;

/** When each pod was last used. We ask the routers instead of waiting to be told, so we know when one is silent. */
export class IdleTracker {
  readonly #context: KeyedContext;
  readonly #controlPlanePods: Cache<Pod>;
  readonly #lastUsed = new Map<string, number>();
  /** When the last census began that every router in service answered. */
  #lastCompletePollAt = performance.now();

  constructor(context: KeyedContext, controlPlanePods: Cache<Pod>) {
    this.#context = context;
    this.#controlPlanePods = controlPlanePods;
  }

  /** A pod that we meet for the first time, as after a restart, counts as just used. */
  idleMs(pod: FunctionPod): number {
    return performance.now() - getOrCreate(this.#lastUsed, pod.metadata.uid, () => performance.now());
  }

  /** How long until all of these pods will have been idle for `timeoutMs`. While a router is silent, none can be. */
  idleInMs(pods: FunctionPod[], timeoutMs: number): number {
    // Use is sampled once a second, so a shorter timeout would count busy pods as idle.
    const remainingMs = Math.max(timeoutMs, SECOND) - Math.min(...pods.map((pod) => this.idleMs(pod)));
    // The time since every router last answered is not known to be idle, and the next census may show that it was.
    return remainingMs > 0
      ? remainingMs
      : Math.min(remainingMs + performance.now() - this.#lastCompletePollAt, SECOND);
  }

  /** For what no census shows. */
  touch(pod: FunctionPod): void {
    this.#lastUsed.set(pod.metadata.uid, performance.now());
  }

  forget(pod: FunctionPod): void {
    this.#lastUsed.delete(pod.metadata.uid);
  }

  /** Each router that answers has also promised to send no further request to the pods in `retire`. */
  async pollRouters(retire: string[], signal: AbortSignal): Promise<RouterUsage> {
    const sentAt = performance.now();
    // A router that was silent has yet to say what it used meanwhile.
    const request = { retire, windowMs: sentAt - this.#lastCompletePollAt + SECOND / 10 };
    const routers = this.#controlPlanePods.all().filter(isRunningRouter);
    const responses = await Promise.all(
      routers.map((router) => this.#queryRouter(router, request, signal).catch(() => undefined)),
    );

    const inFlight = new Set(responses.flatMap((response) => response?.inFlight ?? []));
    for (const uid of [...inFlight, ...responses.flatMap((response) => response?.used ?? [])]) {
      if (this.#lastUsed.has(uid)) this.#lastUsed.set(uid, performance.now());
    }
    const stuck = new Set(responses.flatMap((response) => response?.stuck ?? []));
    const complete = routers.length > 0 && responses.every(Boolean);
    // One that is not ready gets no new connections, and on a failed node it would keep every pod for good.
    const allReadyResponded = routers.every((router, i) => responses[i] !== undefined || !isReady(router));
    if (allReadyResponded && responses.some(Boolean)) this.#lastCompletePollAt = sentAt;
    return { inFlight, stuck, complete };
  }

  async #queryRouter(
    router: Pod,
    body: PodUsageRequest,
    signal: AbortSignal,
  ): Promise<PodUsageResponse | undefined> {
    const { addresses, keys } = this.#context;
    const origin = addresses.pod(router, Port.routerInternal);
    if (!origin) return undefined;
    const limits = { timeoutMs: ROUTER_TIMEOUT_MS, maxBytes: 16 * MIB };
    const request = signedPost(keys?.("router-internal")[0], POD_USAGE_PATH, body, signal);
    return requestJson(httpClient(origin), request, limits);
  }
}

function isRunningRouter({ metadata, status }: Pod): boolean {
  const running = status?.containerStatuses?.some(({ state }) => state?.running) ?? false;
  return running && metadata?.labels?.[Label.component] === "router";
}
