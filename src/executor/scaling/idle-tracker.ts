/**
 * Tracks when each pod was last used. The executor polls the routers for this, so it notices a router that
 * does not respond.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady, type FunctionPod } from "../../api/function-pods.ts";
import { POD_USAGE_PATH, type PodUsageRequest, type PodUsageResponse } from "../../api/protocol.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KeyedContext } from "../../component/context.ts";
import { routerQuery, type RouterQuery } from "./routers.ts";
import { ofPod } from "../../api/workers.ts";

export interface RouterUsage {
  inFlight: Set<string>;
  stuck: Set<string>;
  /** Whether every router has responded. Only then is a pod that is not in `inFlight` certain to be idle. */
  complete: boolean;
}

export class IdleTracker {
  readonly #queryRouters: RouterQuery;
  readonly #lastUsed = new Map<string, number>();
  /** The start of the last poll to which every ready router responded. */
  #lastCompletePollAt = performance.now();

  constructor(context: KeyedContext, controlPlanePods: Cache<Pod>) {
    this.#queryRouters = routerQuery(context, controlPlanePods);
  }

  /**
   * Returns how long the pod has been idle. A pod that is seen for the first time, as after a restart, counts
   * as just used.
   */
  idleMs(pod: FunctionPod): number {
    return performance.now() - getOrCreate(this.#lastUsed, pod.metadata.uid, () => performance.now());
  }

  /**
   * Returns the time until all of these pods will have been idle for `timeoutMs`. It stays positive while a
   * router does not respond.
   */
  idleInMs(pods: FunctionPod[], timeoutMs: number): number {
    // The routers are polled once a second, so a shorter timeout would count busy pods as idle.
    const remainingMs = Math.max(timeoutMs, SECOND) - Math.min(...pods.map((pod) => this.idleMs(pod)));
    // The time since the last complete poll does not count as idle yet. The next poll may confirm it, so the
    // wait is short.
    return remainingMs > 0
      ? remainingMs
      : Math.min(remainingMs + performance.now() - this.#lastCompletePollAt, SECOND);
  }

  /** Records a use that no poll reports, such as one by Fission's router. */
  touch(pod: FunctionPod): void {
    for (const uid of [pod.metadata.uid, ofPod(pod.metadata.uid)]) this.#lastUsed.set(uid, performance.now());
  }

  forget(pod: FunctionPod): void {
    this.#lastUsed.delete(pod.metadata.uid);
  }

  /**
   * Asks all routers which pods they use. A router that responds also sends no more requests to the pods in
   * `retire`.
   */
  async pollRouters(
    retire: string[],
    signal: AbortSignal,
  ): Promise<RouterUsage & { allReadyResponded: boolean }> {
    const sentAt = performance.now();
    // The window reaches back to the last complete poll, so that a router which missed polls reports that
    // time too.
    const request: PodUsageRequest = { retire, windowMs: sentAt - this.#lastCompletePollAt + SECOND / 10 };
    const replies = await this.#queryRouters<PodUsageResponse>(POD_USAGE_PATH, request, signal);
    const responses = replies.map(({ response }) => response);

    // A packed pod is in use while any of its workers is.
    const reported = (list: "inFlight" | "used") =>
      responses.flatMap((response) => response?.[list] ?? []).flatMap((uid) => [uid, ofPod(uid)]);
    const inFlight = new Set(reported("inFlight"));
    for (const uid of [...inFlight, ...reported("used")]) {
      if (this.#lastUsed.has(uid)) this.#lastUsed.set(uid, performance.now());
    }
    const stuck = new Set(responses.flatMap((response) => response?.stuck ?? []));
    const complete = replies.length > 0 && responses.every(Boolean);
    // A router that is not ready gets no new connections. If its node has failed, waiting for it would keep
    // all pods forever.
    const allReadyResponded = replies.every(
      ({ router, response }) => response !== undefined || !isReady(router),
    );
    if (allReadyResponded && responses.some(Boolean))
      this.#lastCompletePollAt = Math.max(sentAt, this.#lastCompletePollAt);
    return { inFlight, stuck, complete, allReadyResponded };
  }
}
