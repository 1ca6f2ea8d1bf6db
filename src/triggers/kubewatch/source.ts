/**
 * Serves KubernetesWatchTriggers: it calls a function for each change to the objects that the trigger
 * selects.
 */

import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { debounce, jitter, MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { hasStatus, type KubeClient } from "../../kube/client.ts";
import { ready, stalled } from "../../kube/conditions.ts";
import { isNewerVersion, type Stored } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { RetryPolicy } from "../../invoke/retry.ts";
import type { TriggerRun, TriggerSource } from "../source.ts";
import {
  createdAt,
  advance,
  saveCheckpoint,
  watchTargetOf,
  loadCheckpoint,
  WATCHABLE_KINDS,
  type Checkpoint,
  type WatchTarget,
} from "./checkpoint.ts";

interface WatchOptions extends WatchTarget {
  kube: KubeClient;
  invoker: Pick<Invoker, "invoke">;
  run: TriggerRun<WatchTrigger>;
}

/**
 * Any response is final. The retries are limited, so that an event that crashes the function does not block
 * the rest.
 */
const RETRY_POLICY: RetryPolicy = {
  retryUntilDelivered: true,
  retries: { max: 2, onErrorStatus: false, backoff: { initialMs: SECOND, maxMs: MINUTE } },
};

/** After an event is given up, the next event waits as long as one more retry would have. */
const PAUSE_AFTER_GIVING_UP_MS = 4 * SECOND;

export function watchSource(kube: KubeClient, invoker: WatchOptions["invoker"]): TriggerSource<WatchTrigger> {
  const condition = { type: "Subscribed", failureReason: "WatchStartFailed" };
  return {
    kind: WatchTriggers,
    condition,
    async run(run) {
      const watched = watchTargetOf(run.trigger);
      if (!watched) {
        const kinds = WATCHABLE_KINDS.map(({ kind }) => kind).join(", ");
        const message = `This trigger can watch only ${kinds}, in ${run.target.namespace}.`;
        return run.report(stalled(condition.failureReason, message));
      }
      const checkpoint = await loadCheckpoint(kube, run.trigger, watched, run.signal);
      await new WatchSubscription({ ...watched, kube, invoker, run }, checkpoint).runUntilStopped();
    },
  };
}

/**
 * Delivers one trigger's events in order. It reads the next event only after the function has responded, so
 * none queue up in memory.
 */
class WatchSubscription {
  readonly #options: WatchOptions;
  readonly #saveMutex = createLimiter(1);
  #checkpoint: Checkpoint;
  #isDirty = false;

  constructor(options: WatchOptions, checkpoint: Checkpoint) {
    this.#options = options;
    this.#checkpoint = checkpoint;
  }

  async runUntilStopped(): Promise<void> {
    const { run, initial } = this.#options;
    let needsList = this.#checkpoint.resourceVersion === initial.resourceVersion;
    try {
      while (!run.signal.aborted) {
        if (needsList) await this.#catchUp();
        needsList = await this.#stream();
        await sleepOrAbort(jitter(SECOND / 4), run.signal);
      }
    } finally {
      await this.#save();
    }
  }

  /**
   * Delivers the changes that a list shows, when the API server has no history to watch. Deletions are
   * missed.
   */
  async #catchUp(): Promise<void> {
    const { kube, run, kind, scope } = this.#options;
    const list = await kube.list(kind, scope, { signal: run.signal });
    const changed = list.items
      .filter(({ metadata }) => isNewerVersion(metadata.resourceVersion, this.#checkpoint.resourceVersion))
      .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? 1 : -1));
    this.#reportSubscribed();
    for (const object of changed) {
      await this.#deliver(createdAt(object) >= this.#checkpoint.time ? "ADDED" : "MODIFIED", object);
      this.#setCheckpoint({ ...this.#checkpoint, resourceVersion: object.metadata.resourceVersion });
    }
    this.#setCheckpoint(advance(this.#checkpoint, list));
  }

  /**
   * Delivers the events of one watch request. Returns true if the API server no longer has the checkpoint's
   * version.
   */
  async #stream(): Promise<boolean> {
    const { kube, run, kind, scope } = this.#options;
    const events = kube.watch(kind, scope, {
      resourceVersion: this.#checkpoint.resourceVersion,
      timeoutSeconds: Math.round(jitter(7 * MINUTE) / SECOND),
      signal: run.signal,
      onOpen: () => this.#reportSubscribed(),
    });
    try {
      for await (const { type, object } of events) {
        const next = advance(this.#checkpoint, {
          items: [object],
          resourceVersion: object.metadata.resourceVersion,
        });
        // A bookmark alone is not saved, so that a quiet namespace causes no writes.
        if (type === "BOOKMARK") this.#checkpoint = next;
        else await this.#deliver(type, object).then(() => this.#setCheckpoint(next));
      }
      return false;
    } catch (error) {
      if (hasStatus(error, 410, 504)) return true;
      throw error;
    }
  }

  async #deliver(type: string, object: Stored): Promise<void> {
    const { invoker, run, kind } = this.#options;
    const { target, signal, recordOutcome } = run;
    const body = JSON.stringify({ kind: kind.kind, apiVersion: kind.apiVersion, ...object }, null, 4);
    const headers = {
      "Content-Type": "application/json",
      "X-Kubernetes-Event-Type": type,
      "X-Kubernetes-Object-Type": kind.kind,
    };
    const options = {
      policy: RETRY_POLICY,
      stopSignal: signal,
      cancelSignal: signal,
      onOutcome: recordOutcome,
    };
    const { outcome, wasStopped } = await invoker.invoke({ target, headers, body }, options);
    // Throwing leaves the checkpoint before this event, so the next run delivers it.
    if (wasStopped) signal.throwIfAborted();
    if (outcome.result === "completed") return;
    await sleepOrAbort(jitter(PAUSE_AFTER_GIVING_UP_MS), signal);
    run.log.warn("gave up on an event", { type, object: object.metadata.name });
  }

  #reportSubscribed(): void {
    this.#options.run.report(
      ready("Subscribed", `The function is called for every change to a ${this.#checkpoint.of}.`),
    );
  }

  #setCheckpoint(checkpoint: Checkpoint): void {
    this.#checkpoint = checkpoint;
    this.#isDirty = true;
    this.#saveSoon();
  }

  readonly #saveSoon = debounce(() => {
    const { log } = this.#options.run;
    this.#save().catch((error: unknown) => log.warn("cannot save a watch's checkpoint", { error }));
  }, SECOND / 2);

  #save(): Promise<void> {
    const { kube, run } = this.#options;
    return this.#saveMutex(async () => {
      if (!this.#isDirty) return;
      const checkpoint = this.#checkpoint;
      await saveCheckpoint(kube, run.trigger, checkpoint);
      this.#isDirty = checkpoint !== this.#checkpoint;
    });
  }
}
