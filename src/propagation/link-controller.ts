/**
 * Reconciles each Secret or ConfigMap that asks for a source. A link is the pair of a source and such a target. If both sides
 * consent, the controller copies the data. Otherwise it reports the reason in an Event.
 */

import { isDeepStrictEqual } from "node:util";
import type { LinkEntry } from "../api/ledger-records.ts";
import { Annotation } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { Listeners } from "../base/listeners.ts";
import type { Logger } from "../base/log.ts";
import { backoff, MINUTE, onAbort, SECOND } from "../base/time.ts";
import { Controller, watch, type ControllerDeps } from "../kube/controller.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { ConflictBackoff } from "./conflict-backoff.ts";
import { sourceOf, sourceRefOf } from "./consent-annotations.ts";
import type { EventRecorder } from "./event-recorder.ts";
import { ambiguousStatus, clearedStatus, SYNCED, type LinkStatus } from "./link-messages.ts";
import { consentOf, evaluateLink, keysOf, type SourceGrant } from "./link-policy.ts";
import type { LinkRecords } from "./link-records.ts";
import { StaleCacheError, type Copier } from "./copier.ts";
import { compareSummaries, limitedTo, typeMismatch } from "./summary.ts";
import type { ObjectIndex } from "./object-index.ts";
import type { SharedObject } from "./shared-kinds.ts";

/** The delay between a revocation and clearing the target. It leaves time to undo a mistake or to replace an object. */
const CLEAR_GRACE_MS = 10 * SECOND;

/** How often a blocked target's Event is repeated. Kubernetes keeps an Event for an hour, and a target has no status. */
const REPEAT_EVENT_MS = 50 * MINUTE;

export interface LinkControllerOptions {
  index: ObjectIndex;
  copier: Copier;
  records: LinkRecords;
  events: EventRecorder;
  /** Returns whether a namespace exists, even if it is not enrolled. */
  namespaceExists: (namespace: string) => Promise<boolean>;
  onCopied: (source: Stored) => void;
}

type LinkResult = LinkStatus & { requeueAfterMs?: number };

/** A write that the API server rejected. The same write is not sent again before `retryAt`, or at all without it. */
interface RejectedWrite {
  write: string;
  rejection: LinkStatus;
  retryAt?: number;
}

/** What the leader holds in memory for a target. A new leader does not need any of it. */
interface Link {
  result?: LinkResult;
  lastEventAt?: number;
  conflicts: ConflictBackoff;
  rejections: number;
  rejected?: RejectedWrite;
}

const SYNCED_RESULT: LinkResult = { reason: SYNCED, message: "" };

export class LinkController {
  readonly #options: LinkControllerOptions;
  readonly #log: Logger;
  readonly #controller: Controller<SharedObject>;
  readonly #links = new Map<string, Link>();
  readonly #beingWritten = new Set<string>();
  readonly #listeners = new Listeners<[source: Ref]>();

  constructor(deps: ControllerDeps, options: LinkControllerOptions) {
    const { index } = options;
    this.#options = options;
    this.#log = deps.log;
    this.#controller = new Controller(deps, {
      name: `${index.kind.command}-link`,
      for: index.objects,
      predicate: ({ object, deleted }) =>
        !deleted && sourceOf(object) !== undefined && !this.#beingWritten.has(keyOf(refOf(object))),
      watches: [
        watch(index.sources, (source) => index.targetsOf(source).map(refOf)),
        watch(index.resync, (namespaces) =>
          index.objects
            .all()
            .filter(sourceOf)
            .filter((target) => this.#dependsOn(target, namespaces))
            .map(refOf),
        ),
      ],
      workers: 32,
      // The work counts against the namespace that causes it: the source's if it has consented, or else the target's.
      fairnessKey(target) {
        const source = index.object(sourceRefOf(index.object(target)) ?? target);
        return source && consentOf(source, target, index) ? refOf(source).namespace : target.namespace;
      },
      reconcile: ({ object, signal }) => object && this.#reconcile(object, signal),
    });
    index.objects.onChange(({ object, previous, deleted }) => {
      const before = this.#controller.isRunning && previous && sourceOf(previous);
      if (before && (deleted || !isDeepStrictEqual(before, sourceOf(object)))) this.#forget(previous);
    });
  }

  start(leaderSignal: AbortSignal): void {
    this.#controller.start(leaderSignal);
    onAbort(leaderSignal, () => this.#links.clear());
  }

  /** Calls `listener` with the source of a link whose state has changed. */
  onStateChange(listener: (source: Ref) => void): void {
    this.#listeners.add(listener);
  }

  /** Returns `Synced`, or the reason why the target is not synced. It is `undefined` before the first reconcile. */
  stateOf(target: Ref): string | undefined {
    return this.#links.get(keyOf(target))?.result?.reason;
  }

  /** A link that is in sync depends only on its two namespaces. Another may be blocked by a third, as in a cycle. */
  #dependsOn(target: Stored, namespaces: Set<string>): boolean {
    const ends = [refOf(target), sourceRefOf(target)];
    return this.stateOf(refOf(target)) !== SYNCED || ends.some((end) => end && namespaces.has(end.namespace));
  }

  states(): string[] {
    return [...this.#links.values()].flatMap(({ result }) => result?.reason ?? []);
  }

  /** Drops the link of a target that has been deleted, or that no longer asks for the same source. */
  #forget(target: Stored): void {
    const { index, records } = this.#options;
    const [ref, source] = [refOf(target), sourceRefOf(target)];
    this.#links.delete(keyOf(ref));
    if (!source) return;
    // If the namespace is no longer watched, the target may still exist, so its record stays.
    if (index.objects.isSynced(ref.namespace))
      records.set(source, ref, records.get(source, ref)?.pinned ? { pinned: true } : undefined);
    this.#listeners.call(source);
  }

  async #reconcile(target: Stored, signal: AbortSignal): Promise<{ requeueAfterMs: number } | undefined> {
    const decision = evaluateLink(target, this.#options.index);
    if (!decision || decision.outcome === "pending") return undefined;

    const newLink = (): Link => ({ conflicts: new ConflictBackoff(), rejections: 0 });
    const link = getOrCreate(this.#links, keyOf(refOf(target)), newLink);
    try {
      const result =
        decision.outcome === "allowed"
          ? await this.#handleAllowed(link, decision, target, signal)
          : await this.#handleBlocked(decision, target, signal);
      this.#report(link, target, result);
      if (result === SYNCED_RESULT) return undefined;
      return { requeueAfterMs: Math.min(result.requeueAfterMs ?? REPEAT_EVENT_MS, REPEAT_EVENT_MS) };
    } catch (error) {
      // The watch event usually queues the target. The timer covers a change that causes no event for this target.
      if (error instanceof StaleCacheError) return { requeueAfterMs: SECOND };
      throw error;
    }
  }

  async #handleAllowed(
    link: Link,
    { source, grant }: { source: Stored; grant: SourceGrant },
    target: Stored,
    signal: AbortSignal,
  ): Promise<LinkResult> {
    const {
      copier,
      records,
      namespaceExists,
      onCopied,
      index: { kind },
    } = this.#options;
    const [from, to] = [refOf(source), refOf(target)];
    for (const { namespace } of grant.by === "plain key" ? grant.otherCandidates : [])
      if (await namespaceExists(namespace))
        return { ...ambiguousStatus(kind, from, to), requeueAfterMs: MINUTE };

    const [whole, current] = await Promise.all([copier.summaryOf(source), copier.summaryOf(target)]);
    const desired = limitedTo(whole, keysOf(grant));
    const difference = compareSummaries(kind, desired, current);
    const mismatch = typeMismatch({ ...from, type: desired.type }, { ...to, type: current.type });
    const markSynced = () => {
      // Only the first copy gets an Event. Otherwise each rotation would need a second write for every target.
      const isFirst = records.get(from, to)?.state !== "served";
      if (isFirst && !link.result && !mismatch) this.#recordSyncedEvent(target);
      this.#recordServed(source, grant, target);
      return mismatch ?? SYNCED_RESULT;
    };
    if (difference === "equal") return markSynced();
    if (difference !== "differs") return difference;

    const write = `${desired.digest} ${target.metadata.resourceVersion}`;
    const { rejected } = link;
    if (rejected?.write === write && (rejected.retryAt === undefined || performance.now() < rejected.retryAt))
      return resultOf(rejected);
    const requeueAfterMs = link.conflicts.delayBefore(desired.digest, performance.now());
    if (requeueAfterMs > 0) {
      const message = `${current.otherManager ?? "Another program"} keeps resetting this ${kind.name}'s data, so Cladding writes it less often. Configure that program to ignore the field "data".`;
      return { reason: "Contested", message, requeueAfterMs };
    }

    const rejection = await this.#awaitWrite(
      target,
      desired.digest,
      copier.copy(source, grant, target, signal),
    );
    if (rejection) {
      const isPermanent = rejection.reason === "Rejected";
      const retryAt = isPermanent
        ? undefined
        : performance.now() + backoff(++link.rejections, SECOND, 5 * MINUTE);
      return resultOf((link.rejected = { write, rejection, retryAt }));
    }
    link.rejections = 0;
    link.conflicts.recordWrite(desired.digest, performance.now());
    onCopied(source);
    this.#log.info("propagated", { kind: kind.name, source: keyOf(from), target: keyOf(to) });
    return markSynced();
  }

  /** A change during the write queues the target only if it does not leave the expected data. That halves the reconciles of a rotation. */
  async #awaitWrite<T>(target: Stored, digest: string, write: Promise<T>): Promise<T> {
    const [{ index, copier }, ref] = [this.#options, refOf(target)];
    this.#beingWritten.add(keyOf(ref));
    try {
      return await write;
    } finally {
      this.#beingWritten.delete(keyOf(ref));
      if (index.object(ref) !== target && copier.knownDigestOf(ref) !== digest) this.#controller.enqueue(ref);
    }
  }

  #recordServed(source: Stored, grant: SourceGrant, target: Stored): void {
    const { index, records, events } = this.#options;
    const [from, to] = [refOf(source), refOf(target)];
    // If the target was deleted during the write, its record has been removed and must not come back.
    if (index.object(to)?.metadata.uid !== target.metadata.uid) return;
    const before = records.get(from, to);
    if (before?.state === "revoked") {
      const cause = `${keyOf(from)} allows ${keyOf(to)} again, after revoking it on ${new Date(before.at).toISOString()}.`;
      const message = `${cause} If a restore brought the consent back, revoke it again.`;
      for (const object of [source, target])
        events.record(object, "Warning", { reason: "ConsentRevived", message });
    }
    const resource = grant.by === "resource" ? grant.name : undefined;
    // A link that a resource allows has that resource's `onRevoke`. Other links take it from any
    // resource of the source.
    const clearing = index
      .propagationsOf(from)
      .find(
        ({ metadata, spec }) => spec.onRevoke === "Clear" && metadata.name === (resource ?? metadata.name),
      );
    records.set(from, to, {
      state: "served",
      uid: source.metadata.uid,
      targetUid: target.metadata.uid,
      resource,
      acceptanceUid: grant.by === "resource" ? grant.share?.acceptance.metadata.uid : undefined,
      clearedBy: clearing?.metadata.name,
      pinned: grant.by === "plain key" || before?.pinned || undefined,
    });
  }

  /** Records a revocation, and clears the target if the source asks for that. Other reasons are only reported. */
  async #handleBlocked(blocked: LinkStatus, target: Stored, signal: AbortSignal): Promise<LinkResult> {
    const {
      copier,
      records,
      index: { kind },
    } = this.#options;
    const [source, ref] = [sourceRefOf(target), refOf(target)];
    if (!["Revoked", "Cleared"].includes(blocked.reason) || !source) return blocked;

    records.set(source, ref, { ...records.get(source, ref), state: "revoked" });
    const entry = records.get(source, ref);
    const isFilledByCladding = target.metadata.annotations?.[Annotation.filledAs] === keyOf(ref);
    if (!entry || !isFilledByCladding || !this.#clearsOnRevoke(source, entry)) return blocked;
    const requeueAfterMs = entry.at + CLEAR_GRACE_MS - Date.now();
    if (requeueAfterMs > 0) return { ...blocked, requeueAfterMs };

    if ((await copier.summaryOf(target)).immutable)
      return {
        ...blocked,
        message: `This ${kind.name} is immutable, so it cannot be cleared. ${blocked.message}`,
      };
    if (!(await copier.clear(target, signal)))
      return clearedStatus(kind, source, ref, entry.acceptanceUid !== undefined);
    const message = `The API server refused to clear this ${kind.name}, and Cladding will try again. ${blocked.message}`;
    return { ...blocked, message, requeueAfterMs: MINUTE };
  }

  /**
   * Returns whether the propagation resource has `onRevoke: Clear`. If that resource has been deleted, the record
   * decides, but only while the source has the same UID, because a restore may bring the resource later.
   */
  #clearsOnRevoke(source: Ref, { clearedBy, uid }: LinkEntry): boolean {
    const { index } = this.#options;
    if (!clearedBy || !index.object(source)) return false;
    const resource = index.propagations.get({ namespace: source.namespace, name: clearedBy });
    return resource ? resource.spec.onRevoke === "Clear" : index.object(source)?.metadata.uid === uid;
  }

  /** Stores the result. It records an Event if the result has changed, or if the previous Event will expire soon. */
  #report(link: Link, target: Stored, result: LinkResult): void {
    const [before, source] = [link.result, sourceRefOf(target)];
    link.result = result;
    const isDue =
      result !== SYNCED_RESULT && performance.now() - (link.lastEventAt ?? 0) > 0.9 * REPEAT_EVENT_MS;
    if (before?.reason === result.reason && before.message === result.message && !isDue) return;
    link.lastEventAt = performance.now();
    if (result.reason !== SYNCED) this.#options.events.record(target, "Warning", result);
    else if (before) this.#recordSyncedEvent(target);
    if (source) this.#listeners.call(source);
  }

  #recordSyncedEvent(target: Stored): void {
    const message = `This ${this.#options.index.kind.name} has the data of ${keyOf(sourceRefOf(target) ?? refOf(target))}, and receives its changes.`;
    this.#options.events.record(target, "Normal", { reason: "Propagated", message });
  }
}

function resultOf({ rejection, retryAt }: RejectedWrite): LinkResult {
  return { ...rejection, requeueAfterMs: retryAt && retryAt - performance.now() };
}
