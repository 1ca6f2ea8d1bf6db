/** Remembers the pods that have stopped serving, until every router has confirmed that it no longer uses them. */

import { functionOf, stateOf } from "../../api/function-pods.ts";
import { MINUTE } from "../../base/time.ts";
import { keyOf, namespaceOf, type Ref } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type { IdleTracker } from "./idle-tracker.ts";

/** After this time, a router's own watch has reported the pod. */
const REMEMBER_MS = MINUTE;

export class RetiredPods {
  readonly #routers: Pick<IdleTracker, "pollRouters">;
  /** The keys are the UIDs of pods, oldest first. */
  readonly #pods = new Map<string, { fn: string; since: number }>();

  constructor(
    { pods, tenants }: Pick<ExecutorCaches, "pods" | "tenants">,
    routers: Pick<IdleTracker, "pollRouters">,
  ) {
    this.#routers = routers;
    pods.onChange(({ object, previous, deleted }) => {
      const fn = tenants.toTenantRef(functionOf(object));
      // A pod also leaves the cache when its watch is closed. It then has its last state, and may still serve.
      const hasStopped = stateOf(object) === "draining" || (deleted && pods.isSynced(namespaceOf(object)));
      if (!fn || !hasStopped || (previous && stateOf(previous) === "draining")) return;
      this.#pods.set(object.metadata.uid, { fn: keyOf(fn), since: performance.now() });
      this.#forgetOld();
    });
  }

  /** Tells the routers about the function's retired pods. Returns whether every ready router has responded. */
  async confirm(fn: Ref, signal: AbortSignal): Promise<boolean> {
    this.#forgetOld();
    const uids = [...this.#pods].flatMap(([uid, pod]) => (pod.fn === keyOf(fn) ? uid : []));
    if (uids.length > 0 && !(await this.#routers.pollRouters(uids, signal)).allReadyResponded) return false;
    for (const uid of uids) this.#pods.delete(uid);
    return true;
  }

  #forgetOld(): void {
    for (const [uid, { since }] of this.#pods) {
      if (performance.now() - since < REMEMBER_MS) return;
      this.#pods.delete(uid);
    }
  }
}
