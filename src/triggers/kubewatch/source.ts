/**
 * Serves KubernetesWatchTriggers: it calls a function for each change to the objects that the trigger
 * selects.
 */

import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { debounce, jitter, MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { hasStatus, type KubeClient } from "../../kube/client.ts";
import { ready, stalled } from "../../kube/conditions.ts";
import { isNewerVersion, type Kind, type Stored } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { RetryPolicy } from "../../invoke/retry.ts";
import type { TriggerRun, TriggerSource } from "../source.ts";
import {
  advance,
  createdAt,
  loadCheckpoint,
  saveCheckpoint,
  watchTargetOf,
  WATCHABLE_KINDS,
  type Checkpoint,
  type WatchTarget,
} from "./checkpoint.ts";

type EventInvoker = Pick<Invoker, "invoke">;
type Run = TriggerRun<WatchTrigger>;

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

export function watchSource(kube: KubeClient, invoker: EventInvoker): TriggerSource<WatchTrigger> {
  const condition = { type: "Subscribed", failureReason: "WatchStartFailed" };
  return {
    kind: WatchTriggers,
    condition,
    async run(run) {
      const watched = watchTargetOf(run.trigger);
      if (watched) return deliverEvents(kube, invoker, run, watched);
      const kinds = WATCHABLE_KINDS.map(({ kind }) => kind).join(", ");
      const message = `This trigger can watch only ${kinds}, in ${run.target.namespace}.`;
      run.report(stalled(condition.failureReason, message));
    },
  };
}

/**
 * Delivers one trigger's events in order, until its run stops. It reads the next event only after the function has
 * responded, so no events queue up in memory.
 */
async function deliverEvents(kube: KubeClient, invoker: EventInvoker, run: Run, watched: WatchTarget) {
  const { kind, scope, initial } = watched;
  const { trigger, signal, log } = run;
  const subscribed = ready("Subscribed", `The function is called for every change to a ${initial.of}.`);
  const saveMutex = createLimiter(1);
  let checkpoint = await loadCheckpoint(kube, trigger, watched, signal);
  let isDirty = false;

  async function save(): Promise<void> {
    if (!isDirty) return;
    const saved = checkpoint;
    await saveCheckpoint(kube, trigger, saved);
    isDirty = saved !== checkpoint;
  }
  const saveSoon = debounce(() => {
    saveMutex(save).catch((error: unknown) => log.warn("cannot save a watch's checkpoint", { error }));
  }, SECOND / 2);

  function setCheckpoint(next: Checkpoint): void {
    checkpoint = next;
    isDirty = true;
    saveSoon();
  }

  /** Delivers the changes that a list shows, when the API server has no history to watch. Deletions are missed. */
  async function catchUp(): Promise<void> {
    const list = await kube.list(kind, scope, { signal });
    const changed = list.items
      .filter(({ metadata }) => isNewerVersion(metadata.resourceVersion, checkpoint.resourceVersion))
      .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? 1 : -1));
    run.report(subscribed);
    for (const object of changed) {
      await deliver(invoker, run, kind, createdAt(object) >= checkpoint.time ? "ADDED" : "MODIFIED", object);
      setCheckpoint({ ...checkpoint, resourceVersion: object.metadata.resourceVersion });
    }
    setCheckpoint(advance(checkpoint, list));
  }

  /** Delivers the events of one watch request. Returns true if the API server no longer has the checkpoint's version. */
  async function stream(): Promise<boolean> {
    const events = kube.watch(kind, scope, {
      resourceVersion: checkpoint.resourceVersion,
      timeoutSeconds: Math.round(jitter(7 * MINUTE) / SECOND),
      signal,
      onOpen: () => run.report(subscribed),
    });
    try {
      for await (const { type, object } of events) {
        const { resourceVersion } = object.metadata;
        const next = advance(checkpoint, { items: [object], resourceVersion });
        // A bookmark alone is not saved, so that a quiet namespace causes no writes.
        if (type === "BOOKMARK") checkpoint = next;
        else await deliver(invoker, run, kind, type, object).then(() => setCheckpoint(next));
      }
      return false;
    } catch (error) {
      if (hasStatus(error, 410, 504)) return true;
      throw error;
    }
  }

  let needsList = checkpoint.resourceVersion === initial.resourceVersion;
  try {
    while (!signal.aborted) {
      if (needsList) await catchUp();
      needsList = await stream();
      await sleepOrAbort(jitter(SECOND / 4), signal);
    }
  } finally {
    await saveMutex(save);
  }
}

/** Invokes the function with one event. It throws if the run stops first, so that the next run delivers the event. */
async function deliver(invoker: EventInvoker, run: Run, kind: Kind, type: string, object: Stored) {
  const { target, signal, recordOutcome: onOutcome } = run;
  const body = JSON.stringify({ kind: kind.kind, apiVersion: kind.apiVersion, ...object }, null, 4);
  const headers = {
    "Content-Type": "application/json",
    "X-Kubernetes-Event-Type": type,
    "X-Kubernetes-Object-Type": kind.kind,
  };
  const options = { policy: RETRY_POLICY, stopSignal: signal, cancelSignal: signal, onOutcome };
  const { outcome, wasStopped } = await invoker.invoke({ target, headers, body }, options);
  if (wasStopped) signal.throwIfAborted();
  if (outcome.result === "completed") return;
  await sleepOrAbort(jitter(PAUSE_AFTER_GIVING_UP_MS), signal);
  run.log.warn("gave up on an event", { type, object: object.metadata.name });
}
