/**
 * Runs each tenant's broker clients in a worker thread of their own. A tenant chooses its broker, and a broker can make
 * a client throw outside any promise, loop forever or buffer without limit. That stops only this tenant's triggers.
 */

import { Worker } from "node:worker_threads";
import { getOrCreate } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { linkedAbortController, onAbort, SECOND } from "../../base/time.ts";
import { SubscriptionChannel, type Subscriber, type WorkerHandle } from "./subscription-channel.ts";
import type { QueueSubscription } from "./worker/protocol.ts";

/** Longer than the backoff of a failing trigger, so that each restart does not load the client libraries again. */
const IDLE_TIMEOUT_MS = 60 * SECOND;

const MAX_HEAP_MIB = 256;

interface PooledWorker extends WorkerHandle {
  subscriptions: number;
  idleTimer?: NodeJS.Timeout;
}

export class WorkerPool {
  readonly #program: URL;
  readonly #byTenant = new Map<string, PooledWorker>();

  constructor(program: URL) {
    this.#program = program;
  }

  /**
   * Resolves when `subscriber.signal` has aborted and the subscription has stopped. Rejects if the
   * subscription fails.
   */
  async consume(tenant: string, subscription: QueueSubscription, subscriber: Subscriber): Promise<void> {
    const worker = getOrCreate(this.#byTenant, tenant, () => this.#start(tenant));
    clearTimeout(worker.idleTimer);
    worker.subscriptions++;
    try {
      await new SubscriptionChannel(worker, subscriber).run(subscription);
    } finally {
      if (--worker.subscriptions === 0)
        worker.idleTimer = setTimeout(() => worker.terminate("it was idle"), IDLE_TIMEOUT_MS).unref();
    }
  }

  #start(tenant: string): PooledWorker {
    const thread = new Worker(this.#program, { resourceLimits: { maxOldGenerationSizeMb: MAX_HEAP_MIB } });
    const terminated = linkedAbortController();
    const terminate = (reason: string) => terminated.abort(reason);
    thread.on("error", (error) => terminate(messageOf(error))).on("exit", () => terminate("it has exited"));
    thread.unref();
    onAbort(terminated.signal, () => {
      this.#byTenant.delete(tenant);
      void thread.terminate();
    });
    return { thread, terminate, terminated: terminated.signal, subscriptions: 0 };
  }
}
