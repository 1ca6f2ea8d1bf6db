import { WatchTriggers, type WatchTrigger } from "../api/kinds.ts";
import { backoff, coalesced, jitter, MINUTE, SECOND, sleep } from "../base/time.ts";
import { takingTurns } from "../base/turns.ts";
import { hasStatus, ignoreStatus, type KubeClient, type Scope } from "../kube/client.ts";
import { findCondition, ready, stalled } from "../kube/conditions.ts";
import { defineKind, Pods, Services } from "../kube/kinds.ts";
import { isNewerVersion, refOf, selector, type Kind, type Stored } from "../kube/objects.ts";
import type { Invoker } from "./invoker.ts";
import type { Job, Source } from "./job.ts";

type Position = NonNullable<NonNullable<WatchTrigger["status"]>["position"]>;

const KINDS: Kind[] = [
  Pods,
  Services,
  defineKind("v1", "ReplicationController"),
  defineKind("batch/v1", "Job"),
];

const BEGINNING = { resourceVersion: "0", time: "1970-01-01T00:00:00Z" };

/** For a call that breaks off. A function that dies of one event must not hold up the rest for ever. */
const ATTEMPTS = 3;

export function watchSource(kube: KubeClient, invoker: Watch["invoker"]): Source<WatchTrigger> {
  const condition = { type: "Subscribed", failure: "WatchStartFailed" };
  return {
    kind: WatchTriggers,
    condition,
    async run(job) {
      const { spec } = job.trigger;
      const kind = KINDS.find((each) => each.kind.toLowerCase() === spec.type.toLowerCase());
      if (!kind || spec.namespace !== job.fn.namespace) {
        const kinds = KINDS.map((each) => each.kind).join(", ");
        return job.report(stalled(condition.failure, `It can watch only ${kinds}, in ${job.fn.namespace}.`));
      }
      await new Subscription({ kube, invoker, job, kind }).follow();
    },
  };
}

interface Watch {
  kube: KubeClient;
  invoker: Pick<Invoker, "deliver">;
  job: Job<WatchTrigger>;
  kind: Kind;
}

/** Delivers one trigger's events in order. It reads no faster than the function answers, so nothing piles up here. */
class Subscription {
  readonly #watch: Watch;
  readonly #scope: Scope;
  readonly #oneAtATime = takingTurns(1);
  #position: Position;
  #unsaved = false;

  constructor(watch: Watch) {
    const { metadata, spec } = watch.job.trigger;
    const labelSelector = selector(spec.labelselector ?? {});
    this.#watch = watch;
    this.#scope = { namespace: watch.job.fn.namespace, labelSelector };
    this.#position = { uid: metadata.uid, of: `${watch.kind.kind} ${labelSelector}`.trim(), ...BEGINNING };
  }

  async follow(): Promise<void> {
    const { signal } = this.#watch.job;
    try {
      await this.#resume();
      for (let isBehind = this.#position.resourceVersion === BEGINNING.resourceVersion; !signal.aborted;) {
        if (isBehind) await this.#catchUp();
        isBehind = await this.#stream();
        await sleep(jitter(SECOND / 4), signal);
      }
    } finally {
      await this.#save();
    }
  }

  async #resume(): Promise<void> {
    const { kube, job } = this.#watch;
    const trigger = await kube.get(WatchTriggers, refOf(job.trigger), job);
    const saved = trigger?.status?.position;
    if (saved?.of === this.#position.of && saved.uid === this.#position.uid)
      return void (this.#position = saved);
    // Fission has delivered what there is, and has kept no position.
    if (!saved && findCondition(trigger, "Subscribed")?.status === "True") await this.#catchUp(false);
    this.#unsaved = true;
    await this.#save();
  }

  /** From a list, for when the API server has no history to give. What has been deleted in the meantime is not in it. */
  async #catchUp(delivering = true): Promise<void> {
    const { kube, job, kind } = this.#watch;
    const { items, resourceVersion } = await kube.list(kind, this.#scope, job);
    const changed = items
      .filter(({ metadata }) => isNewerVersion(metadata.resourceVersion, this.#position.resourceVersion))
      .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? 1 : -1));
    if (delivering) this.#reportSubscribed();
    for (const object of delivering ? changed : []) {
      await this.#deliver(createdAt(object) >= this.#position.time ? "ADDED" : "MODIFIED", object);
      this.#move({ resourceVersion: object.metadata.resourceVersion });
    }
    this.#move({ resourceVersion, time: items.map(createdAt).reduce(later, this.#position.time) });
  }

  /** One watch request. Says whether our position was lost. */
  async #stream(): Promise<boolean> {
    const { kube, job, kind } = this.#watch;
    const events = kube.watch(kind, this.#scope, {
      resourceVersion: this.#position.resourceVersion,
      timeoutSeconds: Math.round(jitter(7 * MINUTE) / SECOND),
      signal: job.signal,
      onOpen: () => this.#reportSubscribed(),
    });
    try {
      for await (const { type, object } of events) {
        const { resourceVersion } = object.metadata;
        // A bookmark alone is not saved, so that a quiet namespace causes no writes.
        if (type === "BOOKMARK") this.#position = { ...this.#position, resourceVersion };
        else {
          await this.#deliver(type, object);
          this.#move({ resourceVersion, time: later(this.#position.time, createdAt(object)) });
        }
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
      await sleep(backoff(attempt, SECOND, MINUTE), signal);
    }
    job.log.warn("gave an event up", { type, object: object.metadata.name });
  }

  #reportSubscribed(): void {
    this.#watch.job.report(
      ready("Subscribed", `The function hears of every change to a ${this.#position.of}.`),
    );
  }

  #move(change: Partial<Position>): void {
    this.#position = { ...this.#position, ...change };
    this.#unsaved = true;
    this.#saveSoon();
  }

  readonly #saveSoon = coalesced(() => {
    const { log } = this.#watch.job;
    this.#save().catch((error: unknown) => log.warn("cannot save the position", { error }));
  }, SECOND / 2);

  #save(): Promise<void> {
    const { kube, job } = this.#watch;
    return this.#oneAtATime(async () => {
      if (!this.#unsaved) return;
      const position = this.#position;
      // The UID makes it fail on a successor of the same name, which has a position of its own.
      const patch = { metadata: { uid: position.uid }, status: { position } };
      await kube
        .patch(WatchTriggers, refOf(job.trigger), patch, { subresource: "status" })
        .catch(ignoreStatus(404, 409, 422));
      this.#unsaved = position !== this.#position;
    });
  }
}

function createdAt({ metadata }: Stored): string {
  return metadata.creationTimestamp ?? "";
}

function later(a: string, b: string): string {
  return a > b ? a : b;
}
