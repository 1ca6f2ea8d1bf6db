import { Ledger, type LedgerOptions } from "../api/ledger.ts";
import { LINK_RECORDS, linkKey, type LinkEntry, type LinkRecord } from "../api/ledger-records.ts";
import { hashObject, getOrCreate } from "../base/data.ts";
import { debounce, onAbort } from "../base/time.ts";
import { clusterRef, type Ref } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";

/** Which links have flowed. It is in the ledger, by the source's namespace, because a target's owner could forge it. */
export class History {
  readonly ledger: Ledger<LinkRecord>;
  /** What has yet to be saved. `null` is a removal. */
  readonly #unsaved = new Map<string, Map<string, LinkEntry | null>>();
  readonly #queue: WorkQueue;

  constructor(options: LedgerOptions) {
    this.ledger = new Ledger(options, LINK_RECORDS);
    this.#queue = new WorkQueue({ reconcile: this.#save, log: options.log });
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#queue.run(leaderSignal, []);
    onAbort(leaderSignal, () => this.#unsaved.clear());
  }

  get(source: Ref, target: Ref): LinkEntry | undefined {
    const key = linkKey(source, target);
    const unsaved = this.#unsaved.get(source.namespace)?.get(key);
    return unsaved === undefined ? this.ledger.read(source.namespace)?.[key] : (unsaved ?? undefined);
  }

  /** Writes nothing if only the time would change. */
  set(source: Ref, target: Ref, entry: Omit<LinkEntry, "at"> | undefined): void {
    const before = this.get(source, target);
    if (hashObject([before && { ...before, at: undefined }]) === hashObject([entry])) return;
    const changes = getOrCreate(this.#unsaved, source.namespace, () => new Map());
    changes.set(linkKey(source, target), entry ? { ...entry, at: Date.now() } : null);
    this.#saveSoon();
  }

  /** A source with a thousand new targets then takes a few writes. */
  readonly #saveSoon = debounce(() => {
    for (const namespace of this.#unsaved.keys()) this.#queue.add(clusterRef(namespace));
  }, 500);

  readonly #save: Reconciler = async ({ name: namespace }, signal) => {
    const changes = [...(this.#unsaved.get(namespace) ?? [])];
    const entries = Object.entries({ ...this.ledger.read(namespace), ...Object.fromEntries(changes) });
    const kept = entries.flatMap(([key, entry]) => (entry ? [[key, entry] as const] : []));
    await this.ledger.write(namespace, kept.length > 0 ? Object.fromEntries(kept) : undefined, signal);

    const unsaved = this.#unsaved.get(namespace);
    for (const [key, entry] of changes) if (unsaved?.get(key) === entry) unsaved.delete(key);
    if (unsaved?.size === 0) this.#unsaved.delete(namespace);
    return undefined;
  };
}
