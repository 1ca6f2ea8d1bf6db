import { WatchTriggers, type WatchTrigger } from "../../api/kinds.ts";
import { backoff, debounce, jitter, MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { hasStatus, type KubeClient } from "../../kube/client.ts";
import { ready, stalled } from "../../kube/conditions.ts";
import { isNewerVersion, type Stored } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { Job, Source } from "../source.ts";
import {
  createdAt,
  past,
  savePosition,
  subjectOf,
  takeUp,
  WATCHABLE,
  type Position,
  type Subject,
} from "./checkpoint.ts";

interface Watch extends Subject {
  kube: KubeClient;
  invoker: Pick<Invoker, "deliver">;
  job: Job<WatchTrigger>;
}

/** For a call that breaks off. A function that dies of one event must not hold up the rest for ever. */
const ATTEMPTS = 3;

export function watchSource(kube: KubeClient, invoker: Watch["invoker"]): Source<WatchTrigger> {
  const condition = { type: "Subscribed", failure: "WatchStartFailed" };
  return {
    kind: WatchTriggers,
    condition,
    async run(job) {
      const subject = subjectOf(job.trigger);
      if (!subject) {
        const kinds = WATCHABLE.map(({ kind }) => kind).join(", ");
        return job.report(stalled(condition.failure, `It can watch only ${kinds}, in ${job.fn.namespace}.`));
      }
      const position = await takeUp(kube, job.trigger, subject, job.signal);
      await new Subscription({ ...subject, kube, invoker, job }, position).follow();
    },
  };
}

/** Delivers one trigger's events in order. It reads no faster than the function answers, so nothing piles up here. */
class Subscription {
  readonly #watch: Watch;
  readonly #oneAtATime = createLimiter(1);
  #position: Position;
  #unsaved = false;

  constructor(watch: Watch, position: Position) {
    this.#watch = watch;
    this.#position = position;
  }

  async follow(): Promise<void> {
    const { job, beginning } = this.#watch;
    let hasNoHistory = this.#position.resourceVersion === beginning.resourceVersion;
    try {
      while (!job.signal.aborted) {
        if (hasNoHistory) await this.#catchUp();
        hasNoHistory = await this.#stream();
        await sleepOrAbort(jitter(SECOND / 4), job.signal);
      }
    } finally {
      await this.#save();
    }
  }

  /** From a list, for when the API server has no history to give. What has been deleted in the meantime is not in it. */
  async #catchUp(): Promise<void> {
    const { kube, job, kind, scope } = this.#watch;
    const present = await kube.list(kind, scope, { signal: job.signal });
    const changed = present.items
      .filter(({ metadata }) => isNewerVersion(metadata.resourceVersion, this.#position.resourceVersion))
      .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? 1 : -1));
    this.#reportSubscribed();
    for (const object of changed) {
      await this.#deliver(createdAt(object) >= this.#position.time ? "ADDED" : "MODIFIED", object);
      this.#move({ ...this.#position, resourceVersion: object.metadata.resourceVersion });
    }
    this.#move(past(this.#position, present));
  }

  /** One watch request. Says whether the API server has forgotten our position. */
  async #stream(): Promise<boolean> {
    const { kube, job, kind, scope } = this.#watch;
    const events = kube.watch(kind, scope, {
      resourceVersion: this.#position.resourceVersion,
      timeoutSeconds: Math.round(jitter(7 * MINUTE) / SECOND),
      signal: job.signal,
      onOpen: () => this.#reportSubscribed(),
    });
    try {
      for await (const { type, object } of events) {
        const next = past(this.#position, {
          items: [object],
          resourceVersion: object.metadata.resourceVersion,
        });
        // A bookmark alone is not saved, so that a quiet namespace causes no writes.
        if (type === "BOOKMARK") this.#position = next;
        else await this.#deliver(type, object).then(() => this.#move(next));
      }
      return false;
    } catch (error) {
      if (hasStatus(error, 410, 504)) return true;
      throw error;
    }
  }

  async #deliver(type: string, object: Stored): Promise<void> {
    const { invoker, job, kind } = this.#watch;
    const { fn, signal, note } = job;
    const body = JSON.stringify({ kind: kind.kind, apiVersion: kind.apiVersion, ...object }, null, 4);
    const headers = {
      "Content-Type": "application/json",
      "X-Kubernetes-Event-Type": type,
      "X-Kubernetes-Object-Type": kind.kind,
    };
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      const outcome = await invoker.deliver(
        { fn, headers, body },
        { until: signal, signal, onRefusal: note },
      );
      if (outcome.result !== "answered") signal.throwIfAborted();
      note(outcome);
      if (outcome.result === "answered") return;
      await sleepOrAbort(backoff(attempt, SECOND, MINUTE), signal);
    }
    job.log.warn("gave an event up", { type, object: object.metadata.name });
  }

  #reportSubscribed(): void {
    this.#watch.job.report(
      ready("Subscribed", `The function hears of every change to a ${this.#position.of}.`),
    );
  }

  #move(position: Position): void {
    this.#position = position;
    this.#unsaved = true;
    this.#saveSoon();
  }

  readonly #saveSoon = debounce(() => {
    const { log } = this.#watch.job;
    this.#save().catch((error: unknown) => log.warn("cannot save the position", { error }));
  }, SECOND / 2);

  #save(): Promise<void> {
    const { kube, job } = this.#watch;
    return this.#oneAtATime(async () => {
      if (!this.#unsaved) return;
      const position = this.#position;
      await savePosition(kube, job.trigger, position);
      this.#unsaved = position !== this.#position;
    });
  }
}
