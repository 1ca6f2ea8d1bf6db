import { getOrCreate } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { onAbort } from "../base/time.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { timestamp } from "../kube/conditions.ts";
import { Events } from "../kube/kinds.ts";
import { keyOf, refOf, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Blocked } from "./link-policy.ts";

export const EVENT_SOURCE = "cladding-propagator";

const MOST_WAITING_PER_SECRET = 10;

/** Records Events on Secrets. It has a small queue of its own, so that no delivery waits for one. */
export class Reporter {
  readonly #kube: KubeClient;
  readonly #queue: WorkQueue;
  readonly #waiting = new Map<string, { uid: string; type: string; at: Date; said: Blocked }[]>();

  constructor(kube: KubeClient, log: Logger, leaderSignal: AbortSignal) {
    this.#kube = kube;
    this.#queue = new WorkQueue({ reconcile: this.#send, log, workers: 2 });
    this.#queue.run(leaderSignal, []);
    onAbort(leaderSignal, () => this.#waiting.clear());
  }

  tell(secret: Stored, type: "Normal" | "Warning", said: Blocked): void {
    const waiting = getOrCreate(this.#waiting, keyOf(refOf(secret)), () => []);
    if (waiting.push({ uid: secret.metadata.uid, type, at: new Date(), said }) > MOST_WAITING_PER_SECRET)
      waiting.shift();
    this.#queue.add(refOf(secret));
  }

  readonly #send: Reconciler = async (ref, signal) => {
    const waiting = this.#waiting.get(keyOf(ref)) ?? [];
    for (let next = waiting[0]; next; next = waiting[0]) {
      const { uid, type, at, said } = next;
      const event = {
        metadata: { generateName: "propagation-", namespace: ref.namespace },
        involvedObject: { apiVersion: "v1", kind: "Secret", ...ref, uid },
        source: { component: EVENT_SOURCE },
        type,
        lastTimestamp: timestamp(at),
        reason: said.reason,
        message: said.message,
      };
      // A namespace that is going takes no Events, and needs none.
      await this.#kube.create(Events, event, { signal }).catch(ignoreStatus(403, 404, 422));
      if (waiting[0] === next) waiting.shift();
    }
    this.#waiting.delete(keyOf(ref));
    return undefined;
  };
}
