/** Keeps the ledger's record of each tenant's archives. Every replica writes to it, and no request waits for the write. */

import { isDeepStrictEqual } from "node:util";
import { LedgerBuffer } from "../../api/ledger-buffer.ts";
import { ARCHIVE_RECORDS, type ArchiveEntry, type ArchiveRecord } from "../../api/ledger-records.ts";
import { Ledger } from "../../api/ledger.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { hasStatus } from "../../kube/client.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, isDeleting } from "../../kube/objects.ts";
import type { ArchiveKey } from "../store.ts";
import { endQuarantine, MAX_ENTRIES } from "./policy.ts";

type Use = "uploaded" | "requested";

export class ArchiveRecords {
  readonly ledger: Ledger<ArchiveRecord>;
  readonly #context: Context;
  readonly #uses: LedgerBuffer<Use>;

  constructor(context: Context) {
    this.#context = context;
    this.ledger = new Ledger(context, ARCHIVE_RECORDS);
    this.#uses = new LedgerBuffer(context, {
      name: "archive-records",
      ledger: this.ledger,
      delayMs: 0,
      workers: 2,
      write: (tenant, uses, signal) => this.#writeUses(tenant, uses, signal),
    });
    this.#uses.start(context.signal);
  }

  /** Records an upload, or a request for an archive that may be in quarantine. Such a request ends the quarantine. */
  recordUse({ owner, name }: ArchiveKey, use: Use): void {
    if (!owner || !this.#context.tenants.serves(owner)) return;
    const state = this.ledger.read(owner)?.[name]?.state;
    if (use === "requested" && this.ledger.isSynced && state !== "quarantined") return;
    const pending = this.#uses.pendingFor(owner);
    if (!pending?.has(name) && (pending?.size ?? 0) < MAX_ENTRIES) this.#uses.set(owner, name, use);
  }

  /** Returns when the archive's quarantine began, if it is in quarantine. A restore of the record restarts that time. */
  quarantinedAt(tenant: string, name: string): number | undefined {
    const entry = this.ledger.read(tenant)?.[name];
    if (entry?.state !== "quarantined" || this.#uses.pendingFor(tenant)?.has(name)) return undefined;
    // While the watch is failing, another replica may have ended the quarantine.
    if (this.ledger.informer.errorIn(this.#context.controlPlane)) return undefined;
    return Math.max(entry.at, this.ledger.arrivedAt(tenant));
  }

  /** Returns the UID of the tenant's Namespace, unless the Namespace is deleted or terminating. */
  async namespaceUidOf(tenant: string, signal: AbortSignal): Promise<string | undefined> {
    const namespace = await this.#context.kube.get(Namespaces, clusterRef(tenant), { signal });
    return namespace && !isDeleting(namespace) ? namespace.metadata.uid : undefined;
  }

  /** Writes the record that `change` returns, if it differs. `change` is called again if another replica writes first. */
  update(
    tenant: string,
    change: (record: ArchiveRecord) => ArchiveRecord,
    signal: AbortSignal,
  ): Promise<void> {
    const attempt = async () => {
      const before = this.ledger.read(tenant) ?? {};
      const after = change(before);
      if (isDeepStrictEqual(after, before)) return;
      await this.ledger.write(tenant, Object.keys(after).length > 0 ? after : undefined, signal);
    };
    const isRetryable = (error: unknown) => hasStatus(error, 409);
    return withRetry(attempt, { retryForMs: 10 * SECOND, isRetryable, signal });
  }

  async #writeUses(tenant: string, uses: Map<string, Use>, signal: AbortSignal): Promise<void> {
    const uploads = [...uses].flatMap(([name, use]) => (use === "uploaded" ? name : []));
    const needsUid = uploads.length > 0 && this.#context.tenants.hasRoleBindings(tenant);
    const uid = needsUid ? await this.namespaceUidOf(tenant, signal) : undefined;

    const withUses = (record: ArchiveRecord) => {
      const at = Date.now();
      const capacity = Math.max(0, MAX_ENTRIES - Object.keys(record).length);
      const added = uid
        ? uploads
            .slice(0, capacity)
            .map((name): [string, ArchiveEntry] => [name, { state: "uploaded", at, uid }])
        : [];
      return { ...Object.fromEntries(added), ...endQuarantine(record, at, (name) => uses.has(name)) };
    };
    await this.update(tenant, withUses, signal);
  }
}
