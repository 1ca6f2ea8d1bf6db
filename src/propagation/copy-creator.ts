/**
 * Creates the copies that an administrator has accepted for tenants. Each asks for its source as any other target does,
 * so the link controller keeps it up to date. It never changes or deletes an object that exists.
 */

import { getOrCreate } from "../base/data.ts";
import { Listeners } from "../base/listeners.ts";
import { backoff, MINUTE, onAbort, SECOND } from "../base/time.ts";
import type { Context } from "../component/context.ts";
import { Controller, watch, watchSync, type ReconcileRequest } from "../kube/controller.ts";
import { keyOf, refOf, type Ref } from "../kube/objects.ts";
import { asksFor } from "./consent-annotations.ts";
import { StaleCacheError, type Copier } from "./copier.ts";
import type { EventRecorder } from "./event-recorder.ts";
import { awaitsRestore, AWAITING_RESTORE } from "./known-clashes.ts";
import { CLASH, clashStatus, SYNCED } from "./link-messages.ts";
import { grantOfShare, unconfirmedShare } from "./link-policy.ts";
import type { ObjectIndex } from "./object-index.ts";
import { acceptedSourceOf, tenantSharesOf, type TenantShare } from "./tenant-shares.ts";

/** A new tenant becomes ready without its copies after this time. Only the leader knows why one is missing. */
const MAX_WAIT_MS = 30 * SECOND;

export class CopyCreator {
  readonly #index: ObjectIndex;
  readonly #copier: Copier;
  readonly #events: EventRecorder;
  readonly #controller: Controller;
  /** By target: why it could not be created, and how often in a row. */
  readonly #failures = new Map<string, { reason: string; count: number }>();
  /** By namespace: since when it has lacked a copy. */
  readonly #missingSince = new Map<string, number>();
  /** The UIDs of the objects that have had the Event about their clash. */
  readonly #reported = new Set<string>();
  readonly #listeners = new Listeners<[source: Ref]>();
  readonly #namespaceListeners = new Listeners<[namespace: string]>();

  constructor(
    context: Context,
    { index, copier, events }: { index: ObjectIndex; copier: Copier; events: EventRecorder },
  ) {
    this.#index = index;
    this.#copier = copier;
    this.#events = events;
    const unlinked = (shares: TenantShare[]) =>
      shares.flatMap(({ source, target }) => (asksFor(index.object(target), source) ? [] : target));
    this.#controller = new Controller(context, {
      name: `${index.kind.command}-copy`,
      workers: 16,
      hasSynced: ({ namespace }) => index.objects.isSynced(namespace),
      initialRefs: () => unlinked(this.#sharesIn()),
      watches: [
        watch(index.resync, (namespaces) => {
          const hasSource = index.acceptances().some(({ spec }) => namespaces.has(spec.source.namespace));
          return unlinked(this.#sharesIn(hasSource ? undefined : [...namespaces]));
        }),
        watch(index.sources, (source) => unlinked(tenantSharesOf(source, index))),
        watch(index.objects, ({ object }) => unlinked(this.#sharesOf(refOf(object)))),
        watchSync(index.objects, (namespace) => unlinked(this.#sharesIn([namespace]))),
      ],
      reconcile: (request) => this.#reconcile(request),
    });
    index.objects.onChange(({ object, deleted }) => {
      if (deleted) this.#reported.delete(object.metadata.uid);
      const { namespace } = refOf(object);
      if (this.#missingSince.has(namespace)) this.#namespaceListeners.call(namespace);
    });
    // This makes a new tenant's condition `WatchActive`, and so `Ready`, wait for its copies.
    context.tenants.health.track({
      errorIn: () => undefined,
      isListing: (namespace) => this.#awaitsCopies(namespace),
      onSyncChange: (listener) => this.#namespaceListeners.add(listener),
    });
  }

  start(leaderSignal: AbortSignal): void {
    this.#controller.start(leaderSignal);
    onAbort(leaderSignal, () => this.#failures.clear());
  }

  /** Calls `listener` with the source of a copy that could not be created. */
  onStateChange(listener: (source: Ref) => void): void {
    this.#listeners.add(listener);
  }

  /** Returns why a target is not linked to its source, or `undefined` if it is about to be created. */
  stateOf(share: TenantShare): string | undefined {
    if (this.#index.object(share.target)) return CLASH;
    return this.#obstacleTo(share) ?? this.#failures.get(keyOf(share.target))?.reason;
  }

  #obstacleTo(share: TenantShare): string | undefined {
    const access = this.#index.access(share.source.namespace);
    if (access === "forbidden") return "Forbidden";
    if (!this.#index.object(share.source)) return "SourceMissing";
    return (
      unconfirmedShare(share, this.#index)?.reason ?? (awaitsRestore(share) ? AWAITING_RESTORE : undefined)
    );
  }

  #sharesIn(namespaces?: string[]): TenantShare[] {
    const sources = new Map(
      this.#index
        .acceptances()
        .map(acceptedSourceOf)
        .map((source) => [keyOf(source), source]),
    );
    return [...sources.values()].flatMap((source) => tenantSharesOf(source, this.#index, namespaces));
  }

  #sharesOf({ namespace, name }: Ref): TenantShare[] {
    return this.#sharesIn([namespace]).filter(({ target }) => target.name === name);
  }

  #awaitsCopies(namespace: string): boolean {
    if (this.#sharesIn([namespace]).every((share) => this.stateOf(share))) {
      this.#missingSince.delete(namespace);
      return false;
    }
    const since = getOrCreate(this.#missingSince, namespace, () => {
      setTimeout(() => this.#namespaceListeners.call(namespace), MAX_WAIT_MS + SECOND).unref();
      return performance.now();
    });
    return performance.now() - since < MAX_WAIT_MS;
  }

  async #reconcile({ ref, signal }: ReconcileRequest): Promise<{ requeueAfterMs: number } | undefined> {
    const [shares, existing, { count = 0 } = {}] = [
      this.#sharesOf(ref),
      this.#index.object(ref),
      this.#failures.get(keyOf(ref)),
    ];
    const share = shares.find((each) => !this.#obstacleTo(each));
    const source = share && this.#index.object(share.source);
    if (existing || !source) {
      this.#failures.delete(keyOf(ref));
      const clash = shares.find((each) => existing && !asksFor(existing, each.source));
      if (existing && clash && !this.#reported.has(existing.metadata.uid)) {
        this.#reported.add(existing.metadata.uid);
        this.#events.record(existing, "Warning", clashStatus(this.#index.kind, clash.source, ref));
      }
      for (const each of shares) this.#listeners.call(each.source);
      return !existing && shares.some(awaitsRestore) ? { requeueAfterMs: MINUTE } : undefined;
    }
    try {
      const { reason = SYNCED } = (await this.#copier.create(source, grantOfShare(share), ref, signal)) ?? {};
      if (reason === SYNCED) return void this.#failures.delete(keyOf(ref));
      this.#failures.set(keyOf(ref), { reason, count: count + 1 });
      this.#listeners.call(share.source);
      this.#namespaceListeners.call(ref.namespace);
      return { requeueAfterMs: backoff(count + 1, SECOND, 5 * MINUTE) };
    } catch (error) {
      if (error instanceof StaleCacheError) return { requeueAfterMs: SECOND };
      throw error;
    }
  }
}
