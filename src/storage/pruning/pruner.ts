/**
 * Deletes the archives that have been unused for a whole quarantine period. If anything is uncertain, an
 * archive is kept.
 */

import { grantsArchives } from "../../api/identities.ts";
import type { ArchiveRecord } from "../../api/ledger-records.ts";
import { groupBy } from "../../base/data.ts";
import { periodic } from "../../base/periodic.ts";
import { poll } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { listReferences } from "../references.ts";
import type { Archive, ArchiveStore } from "../store.ts";
import { PrunerMetrics, type ArchiveState } from "./metrics.ts";
import type { ArchiveRecords } from "./records.ts";
import { nextArchiveRecord, endQuarantine } from "./policy.ts";

export interface PruningSettings {
  intervalMs: number;
  quarantineMs: number;
  /**
   * Whether storagesvc may list Packages cluster-wide, which includes namespaces that are no longer tenants.
   */
  seesAllPackages: boolean;
}

export class Pruner {
  readonly #context: Context;
  readonly #store: ArchiveStore;
  readonly #records: ArchiveRecords;
  readonly #settings: PruningSettings;
  readonly #metrics: PrunerMetrics;

  constructor(context: Context, store: ArchiveStore, records: ArchiveRecords, settings: PruningSettings) {
    this.#context = context;
    this.#store = store;
    this.#records = records;
    this.#settings = settings;
    this.#metrics = new PrunerMetrics(context.metrics);
  }

  /** Prunes at intervals until `signal` aborts. It never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    await poll(() => signal.aborted || this.#records.ledger.isSynced, { timeoutMs: Infinity });
    const [{ intervalMs }, { log }] = [this.#settings, this.#context];
    await periodic({ name: "prune-archives", intervalMs, log, signal }, async () => {
      try {
        this.#metrics.rounds[await this.#runRound(signal)]++;
      } catch (error) {
        if (!signal.aborted) this.#metrics.rounds.failed++;
        throw error;
      }
    });
    this.#metrics.archives.clear();
  }

  async #runRound(signal: AbortSignal): Promise<"complete" | "partial"> {
    const archives = await this.#store.list();
    const current = archives.filter((each) => !this.#belongsToFormerTenant(each));
    const byOwner = groupBy(current, ({ owner }) => owner);
    const owners = new Set([
      ...current.flatMap(({ owner }) => owner ?? []),
      ...this.#records.ledger.tenants(),
    ]);
    const prunable = new Set([...owners].filter((owner) => this.#mayPrune(owner)));
    const needsAll = this.#settings.seesAllPackages && prunable.size > 0;
    const usedElsewhere = needsAll ? await this.#namesUsedIn(undefined, signal) : new Set<string>();

    const states = new Map<Archive, ArchiveState>(archives.map((each) => [each, "former"]));
    for (const archive of current) states.set(archive, archive.owner ? "kept" : "unscoped");
    let result: "complete" | "partial" = "complete";
    for (const tenant of owners) {
      signal.throwIfAborted();
      const stored = byOwner.get(tenant) ?? [];
      try {
        if (!prunable.has(tenant) || !(await this.#updateRecord(tenant, stored, usedElsewhere, signal))) {
          // The quarantines restart when the tenant can be pruned again.
          await this.#records.update(tenant, (record) => endQuarantine(record, Date.now()), signal);
          continue;
        }
        for (const archive of stored) {
          if (await this.#deleteIfDue(tenant, archive, signal)) states.delete(archive);
          else states.set(archive, this.#records.ledger.read(tenant)?.[archive.name]?.state ?? "kept");
        }
      } catch (error) {
        signal.throwIfAborted();
        result = "partial";
        this.#context.log.warn("a tenant's archives could not be pruned", { namespace: tenant, error });
      }
    }
    this.#metrics.archives = groupBy(states.keys(), (archive) => states.get(archive) ?? "kept");
    return result;
  }

  /**
   * Returns whether the tenant is active and no other tenant lists it in `spec.archivesOf`. A restore may
   * later add Packages to that other tenant that use these archives.
   */
  #mayPrune(tenant: string): boolean {
    const { tenants } = this.#context;
    const identity = tenants.identities.of(tenant);
    const isGrantee = (other: string) =>
      grantsArchives(tenants.get(other)?.archivesOf, tenant, identity)(identity.present);
    return tenants.phaseOf(tenant) === "active" && !tenants.names().some(isGrantee);
  }

  /** The archives of an earlier tenant of the same name are kept until they are reclaimed or purged. */
  #belongsToFormerTenant({ owner, name }: Archive): boolean {
    return owner !== undefined && !this.#context.tenants.identities.of(owner).hasArchive(name);
  }

  /** Updates the tenant's record. It returns false if the tenant's Namespace is deleted or terminating. */
  async #updateRecord(tenant: string, archives: Archive[], usedElsewhere: Set<string>, signal: AbortSignal) {
    // The UID is read first, so that Packages of an earlier Namespace are never recorded under the UID of a
    // later one.
    const uid = await this.#records.namespaceUidOf(tenant, signal);
    if (!uid) return false;
    const used = await this.#namesUsedIn(tenant, signal);
    const observed = { uid, used, usedElsewhere, stored: archives.map(({ name }) => name) };
    const next = (record: ArchiveRecord) => nextArchiveRecord(record, { ...observed, now: Date.now() });
    await this.#records.update(tenant, next, signal);
    return true;
  }

  async #deleteIfDue(tenant: string, archive: Archive, signal: AbortSignal): Promise<boolean> {
    const since = this.#records.quarantinedAt(tenant, archive.name);
    if (since === undefined || Date.now() - since < this.#settings.quarantineMs) return false;
    if (signal.aborted || !this.#mayPrune(tenant) || this.#belongsToFormerTenant(archive)) return false;

    await this.#store.remove(archive);
    this.#metrics.pruned.archives++;
    this.#metrics.pruned.bytes += archive.size;
    const [{ name, size }, unusedSince] = [archive, new Date(since).toISOString()];
    this.#context.log.info("archive pruned", { namespace: tenant, name, size, unusedSince });
    return true;
  }

  async #namesUsedIn(namespace: string | undefined, signal: AbortSignal): Promise<Set<string>> {
    return new Set((await listReferences(this.#context.kube, namespace, signal)).map(({ name }) => name));
  }
}
