import { Ledger } from "../../api/ledger.ts";
import { ARCHIVE_RECORDS, type ArchiveEntry, type ArchiveRecord } from "../../api/ledger-records.ts";
import { hashObject, getOrCreate } from "../../base/data.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { hasStatus } from "../../kube/client.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, isDeleting } from "../../kube/objects.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { ArchiveKey } from "../store.ts";
import { MOST_ENTRIES, release } from "./policy.ts";

type Use = "uploaded" | "requested";

/** What the ledger knows of each tenant's archives. Every replica writes to it, and no request waits for that. */
export class History {
  readonly ledger: Ledger<ArchiveRecord>;
  readonly #context: Context;
  readonly #queue: WorkQueue;
  /** By tenant and name. */
  readonly #unwritten = new Map<string, Map<string, Use>>();

  constructor(context: Context) {
    this.#context = context;
    this.ledger = new Ledger(context, ARCHIVE_RECORDS);
    this.#queue = new WorkQueue({
      log: context.log,
      workers: 2,
      reconcile: ({ namespace }, signal) => this.#writeNotes(namespace, signal),
    });
    this.#queue.run(context.signal, []);
  }

  note({ owner, name }: ArchiveKey, use: Use): void {
    if (!owner || !this.#context.tenants.serves(owner)) return;
    const state = this.ledger.read(owner)?.[name]?.state;
    if (use === "requested" && this.ledger.isSynced && state !== "quarantined") return;
    const notes = getOrCreate(this.#unwritten, owner, () => new Map<string, Use>());
    if (!notes.has(name) && notes.size < MOST_ENTRIES) notes.set(name, use);
    this.#queue.add({ namespace: owner, name: "" });
  }

  /** When the archive's quarantine began, if it is in one. A record that a restore has brought starts anew. */
  quarantinedAt(tenant: string, name: string): number | undefined {
    const entry = this.ledger.read(tenant)?.[name];
    if (entry?.state !== "quarantined" || this.#unwritten.get(tenant)?.has(name)) return undefined;
    // Another replica may have ended it while we could not hear.
    if (this.ledger.informer.errorIn(this.#context.controlPlane)) return undefined;
    return Math.max(entry.at, this.ledger.arrivedAt(tenant));
  }

  /** The UID of the tenant's Namespace, unless that is gone or going. */
  async incarnationOf(tenant: string, signal: AbortSignal): Promise<string | undefined> {
    const namespace = await this.#context.kube.get(Namespaces, clusterRef(tenant), { signal });
    return namespace && !isDeleting(namespace) ? namespace.metadata.uid : undefined;
  }

  /** Writes only a difference. `change` is called again if another replica has written first. */
  change(
    tenant: string,
    change: (record: ArchiveRecord) => ArchiveRecord,
    signal: AbortSignal,
  ): Promise<void> {
    const attempt = async () => {
      const before = this.ledger.read(tenant) ?? {};
      const after = change(before);
      if (hashObject(after) === hashObject(before)) return;
      await this.ledger.write(tenant, Object.keys(after).length > 0 ? after : undefined, signal);
    };
    return withRetry(attempt, {
      retryForMs: 10 * SECOND,
      isRetryable: (error) => hasStatus(error, 409),
      signal,
    });
  }

  async #writeNotes(tenant: string, signal: AbortSignal): Promise<{ requeueAfterMs: number } | undefined> {
    if (!this.ledger.isSynced) return { requeueAfterMs: SECOND };
    const pending = this.#unwritten.get(tenant);
    const notes = new Map(pending);
    const uploads = [...notes].flatMap(([name, use]) => (use === "uploaded" ? name : []));
    const canAsk = uploads.length > 0 && this.#context.tenants.hasRoleBindings(tenant);
    const uid = canAsk ? await this.incarnationOf(tenant, signal) : undefined;

    const withNotes = (record: ArchiveRecord) => {
      const at = Date.now();
      const room = Math.max(0, MOST_ENTRIES - Object.keys(record).length);
      const added = uid
        ? uploads.slice(0, room).map((name): [string, ArchiveEntry] => [name, { state: "uploaded", at, uid }])
        : [];
      return { ...Object.fromEntries(added), ...release(record, at, (name) => notes.has(name)) };
    };
    await this.change(tenant, withNotes, signal);
    for (const name of notes.keys()) pending?.delete(name);
    if (pending?.size === 0) this.#unwritten.delete(tenant);
    return undefined;
  }
}
