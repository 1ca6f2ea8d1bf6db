import { Annotation } from "../api/names.ts";
import type { LinkEntry } from "../api/ledger-records.ts";
import { getOrCreate } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { backoff, MINUTE, SECOND } from "../base/time.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Catalog } from "./secret-index.ts";
import { sourceRefOf } from "./consent-annotations.ts";
import { compare, TYPE_MISMATCH, typeMismatch } from "./secret-digest.ts";
import { Contest } from "./conflict-backoff.ts";
import { Overtaken, type Courier } from "./secret-copier.ts";
import type { History } from "./link-records.ts";
import { ambiguous, cleared, judge, type Blocked, type Grant } from "./link-policy.ts";
import type { Reporter } from "./event-recorder.ts";

export const SYNCED = "Synced";

/** Whether a target in this state has its source's data, and follows its changes. */
export function isReceiving(state: string): boolean {
  return state === SYNCED || state === TYPE_MISMATCH;
}

/** Between a revocation and the clearing of its target: time to take back a slip, or for a replaced object to return. */
const CLEAR_GRACE_MS = 10 * SECOND;

/** Kubernetes keeps an Event for an hour, and a blocked target has no other place for its reason. */
const REMIND_MS = 50 * MINUTE;

export interface LinksOptions {
  catalog: Catalog;
  courier: Courier;
  history: History;
  reporter: Reporter;
  log: Logger;
  /** Whether a namespace that takes no part exists. */
  exists(namespace: string): Promise<boolean>;
  onStateChange(source: Ref): void;
  onDelivery(source: Stored): void;
}

type Outcome = Blocked & { requeueAfterMs?: number };

/** What we hold in memory for a target. A successor needs none of it. */
interface Link {
  outcome?: Outcome;
  toldAt?: number;
  contest: Contest;
  refusals: number;
  /** The last write that the API server refused. The very same is not sent again before `retryAt`. */
  refused?: { write: string; retryAt: number; refusal: Blocked };
}

const IN_STEP: Outcome = { reason: SYNCED, message: "" };

/** Keeps each target as its source and both consents say. It lasts one term. */
export class Links {
  readonly #options: LinksOptions;
  readonly #links = new Map<string, Link>();

  constructor(options: LinksOptions) {
    this.#options = options;
  }

  /** `Synced`, or why not. Absent until the target has been looked at. */
  stateOf(target: Ref): string | undefined {
    return this.#links.get(keyOf(target))?.outcome?.reason;
  }

  states(): string[] {
    return [...this.#links.values()].flatMap(({ outcome }) => outcome?.reason ?? []);
  }

  /** The target is gone, or asks for this source no longer. Unless `forGood`, it is only out of our sight. */
  forget(target: Stored, forGood: boolean): void {
    const { history } = this.#options;
    const [ref, source] = [refOf(target), sourceRefOf(target)];
    this.#links.delete(keyOf(ref));
    if (!source) return;
    if (forGood) history.set(source, ref, history.get(source, ref)?.pinned ? { pinned: true } : undefined);
    this.#options.onStateChange(source);
  }

  async reconcile(ref: Ref, signal: AbortSignal): Promise<{ requeueAfterMs: number } | undefined> {
    const { catalog } = this.#options;
    const target = catalog.secret(ref);
    const judgement = target && judge(target, catalog);
    if (!judgement || judgement === "pending") return undefined;

    const link = getOrCreate(this.#links, keyOf(ref), (): Link => ({ contest: new Contest(), refusals: 0 }));
    try {
      const outcome =
        "grant" in judgement
          ? await this.#deliver(link, judgement, target, signal)
          : await this.#withhold(judgement, target, signal);
      this.#settle(link, target, outcome);
      return outcome === IN_STEP
        ? undefined
        : { requeueAfterMs: Math.min(outcome.requeueAfterMs ?? Infinity, REMIND_MS) };
    } catch (error) {
      // The timer is for a change that leaves this target's own version alone.
      if (error instanceof Overtaken) return { requeueAfterMs: SECOND };
      throw error;
    }
  }

  async #deliver(
    link: Link,
    { source, grant }: { source: Stored; grant: Grant },
    target: Stored,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { courier, log } = this.#options;
    const rivals = grant.by === "plain key" ? grant.rivals : [];
    for (const { namespace } of rivals)
      if (await this.#options.exists(namespace))
        return { ...ambiguous(refOf(source), refOf(target)), requeueAfterMs: MINUTE };

    const [wanted, present] = await Promise.all([courier.contentOf(source), courier.contentOf(target)]);
    const difference = compare(wanted, present);
    const mismatch = typeMismatch(
      { ...refOf(source), type: wanted.type },
      { ...refOf(target), type: present.type },
    );
    const served = () => {
      // A first delivery is news. A rotation is not, or each would take a second write for every target.
      const isFirst = this.#options.history.get(refOf(source), refOf(target))?.state !== "served";
      if (isFirst && !link.outcome && !mismatch) this.#tellSynced(target);
      this.#noteServed(source, grant, target);
      return mismatch ?? IN_STEP;
    };
    if (difference === "in step") return served();
    if (difference !== "differs") return difference;

    const write = `${wanted.digest} ${target.metadata.resourceVersion}`;
    if (link.refused?.write === write && performance.now() < link.refused.retryAt)
      return untilRetry(link.refused);
    const requeueAfterMs = link.contest.pauseBefore(wanted.digest, performance.now());
    if (requeueAfterMs > 0) {
      const message = `${present.otherManager ?? "Something"} keeps resetting this Secret's data, so it is filled less often. Have that ignore the field data.`;
      return { reason: "Contested", message, requeueAfterMs };
    }

    const refusal = await courier.copy(source, grant, target, signal);
    if (refusal) {
      const pauseMs = refusal.reason === "Rejected" ? Infinity : backoff(++link.refusals, SECOND, 5 * MINUTE);
      return untilRetry((link.refused = { write, refusal, retryAt: performance.now() + pauseMs }));
    }
    link.refusals = 0;
    link.contest.wrote(wanted.digest, performance.now());
    this.#options.onDelivery(source);
    log.info("propagated", { source: keyOf(refOf(source)), target: keyOf(refOf(target)) });
    return served();
  }

  #noteServed(source: Stored, grant: Grant, target: Stored): void {
    const { catalog, history, reporter } = this.#options;
    const [from, to] = [refOf(source), refOf(target)];
    // A target that was deleted during the write has been forgotten, and must stay so.
    if (catalog.secret(to)?.metadata.uid !== target.metadata.uid) return;
    const before = history.get(from, to);
    if (before?.state === "revoked") {
      const cause = `${keyOf(from)} allows ${keyOf(to)} again, after revoking it on ${new Date(before.at).toISOString()}.`;
      const revived = {
        reason: "ConsentRevived",
        message: `${cause} If a restore has done that, revoke it again.`,
      };
      for (const secret of [source, target]) reporter.tell(secret, "Warning", revived);
    }
    const clearing = catalog.propagationsOf(from).filter(({ spec }) => spec.onRevoke === "Clear");
    const resource = grant.by === "resource" ? grant.name : undefined;
    history.set(from, to, {
      state: "served",
      uid: source.metadata.uid,
      targetUid: target.metadata.uid,
      resource,
      // A link that a resource allows has that one's options, and any other has those of the source.
      clearedBy: clearing.find(({ metadata }) => metadata.name === (resource ?? metadata.name))?.metadata
        .name,
      pinned: grant.by === "plain key" || before?.pinned || undefined,
    });
  }

  async #withhold(blocked: Blocked, target: Stored, signal: AbortSignal): Promise<Outcome> {
    const { courier, history } = this.#options;
    const [source, ref] = [sourceRefOf(target), refOf(target)];
    const { at: _, ...before } = (source && history.get(source, ref)) ?? { at: 0 };
    if (!["Revoked", "Cleared"].includes(blocked.reason) || !source) return blocked;

    history.set(source, ref, { ...before, state: "revoked" });
    const entry = history.get(source, ref);
    const isOurs = target.metadata.annotations?.[Annotation.filledAs] === keyOf(ref);
    if (!entry || !isOurs || !this.#isToClear(source, entry)) return blocked;
    const requeueAfterMs = entry.at + CLEAR_GRACE_MS - Date.now();
    if (requeueAfterMs > 0) return { ...blocked, requeueAfterMs };

    if ((await courier.contentOf(target)).immutable)
      return { ...blocked, message: `It is immutable, so it cannot be cleared. ${blocked.message}` };
    const refusal = await courier.clear(target, signal);
    if (refusal)
      return {
        ...blocked,
        message: `Clearing it is refused, and is tried again. ${blocked.message}`,
        requeueAfterMs: MINUTE,
      };
    return cleared(source, ref);
  }

  /** By the resource as it is now, or as it was if it has been deleted from beside the very same source. */
  #isToClear(ref: Ref, { clearedBy, uid }: LinkEntry): boolean {
    const { catalog } = this.#options;
    const resource = clearedBy && catalog.propagations.get({ namespace: ref.namespace, name: clearedBy });
    if (!clearedBy || !catalog.secret(ref)) return false;
    return resource ? resource.spec.onRevoke === "Clear" : catalog.secret(ref)?.metadata.uid === uid;
  }

  /** Each outcome is told once, however often it is reached, until its Event is about to expire. */
  #settle(link: Link, target: Stored, outcome: Outcome): void {
    const [before, source] = [link.outcome, sourceRefOf(target)];
    link.outcome = outcome;
    const isDue = outcome !== IN_STEP && performance.now() - (link.toldAt ?? 0) > 0.9 * REMIND_MS;
    if (before?.reason === outcome.reason && before.message === outcome.message && !isDue) return;
    link.toldAt = performance.now();
    if (outcome.reason !== SYNCED) this.#options.reporter.tell(target, "Warning", outcome);
    else if (before) this.#tellSynced(target);
    if (source) this.#options.onStateChange(source);
  }

  #tellSynced(target: Stored): void {
    const message = `It has the data of ${keyOf(sourceRefOf(target) ?? refOf(target))}, and follows its changes.`;
    this.#options.reporter.tell(target, "Normal", { reason: "Propagated", message });
  }
}

function untilRetry({ refusal, retryAt }: NonNullable<Link["refused"]>): Outcome {
  return retryAt === Infinity ? refusal : { ...refusal, requeueAfterMs: retryAt - performance.now() };
}
