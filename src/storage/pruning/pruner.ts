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
import type { ArchiveInfo, ArchiveStore } from "../store.ts";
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

/** Returns the function that prunes at intervals until its signal aborts. That function never rejects. */
export function archivePruner(
  context: Context,
  store: ArchiveStore,
  records: ArchiveRecords,
  settings: PruningSettings,
) {
  const { kube, log, tenants } = context;
  const metrics = new PrunerMetrics(context.metrics);

  async function run(signal: AbortSignal): Promise<void> {
    await poll(() => signal.aborted || records.ledger.isSynced, { timeoutMs: Infinity });
    await periodic({ name: "prune-archives", intervalMs: settings.intervalMs, log, signal }, async () => {
      try {
        metrics.rounds[await runRound(signal)]++;
      } catch (error) {
        if (!signal.aborted) metrics.rounds.failed++;
        throw error;
      }
    });
    metrics.archives.clear();
  }

  async function runRound(signal: AbortSignal): Promise<"complete" | "partial"> {
    const archives = await store.list();
    const current = archives.filter((each) => !belongsToFormerTenant(each));
    const byOwner = groupBy(current, ({ owner }) => owner);
    const owners = new Set([...current.flatMap(({ owner }) => owner ?? []), ...records.ledger.tenants()]);
    const prunable = new Set([...owners].filter((owner) => mayPrune(owner)));
    const needsAll = settings.seesAllPackages && prunable.size > 0;
    const usedElsewhere = needsAll ? await namesUsedIn(undefined, signal) : new Set<string>();

    const states = new Map<ArchiveInfo, ArchiveState>(archives.map((each) => [each, "former"]));
    for (const archive of current) states.set(archive, archive.owner ? "kept" : "unscoped");
    let result: "complete" | "partial" = "complete";
    for (const tenant of owners) {
      signal.throwIfAborted();
      const stored = byOwner.get(tenant) ?? [];
      try {
        if (!prunable.has(tenant) || !(await updateRecord(tenant, stored, usedElsewhere, signal))) {
          // The quarantines restart when the tenant can be pruned again.
          await records.update(tenant, (record) => endQuarantine(record, Date.now()), signal);
          continue;
        }
        for (const archive of stored) {
          if (await deleteIfDue(tenant, archive, signal)) states.delete(archive);
          else states.set(archive, records.ledger.read(tenant)?.[archive.name]?.state ?? "kept");
        }
      } catch (error) {
        signal.throwIfAborted();
        result = "partial";
        log.warn("a tenant's archives could not be pruned", { namespace: tenant, error });
      }
    }
    metrics.archives = groupBy(states.keys(), (archive) => states.get(archive) ?? "kept");
    return result;
  }

  /**
   * Returns whether the tenant is active and no other tenant lists it in `spec.archivesOf`. A restore may
   * later add Packages to that other tenant that use these archives.
   */
  function mayPrune(tenant: string): boolean {
    const identity = tenants.identities.of(tenant);
    const isGrantee = (other: string) =>
      grantsArchives(tenants.get(other)?.archivesOf, tenant, identity)(identity.current);
    return tenants.phaseOf(tenant) === "active" && !tenants.names().some(isGrantee);
  }

  /** The archives of an earlier tenant of the same name are kept until they are reclaimed or purged. */
  function belongsToFormerTenant({ owner, name }: ArchiveInfo): boolean {
    return owner !== undefined && !tenants.identities.of(owner).hasArchive(name);
  }

  /** Updates the tenant's record. It returns false if the tenant's Namespace is deleted or terminating. */
  async function updateRecord(
    tenant: string,
    archives: ArchiveInfo[],
    usedElsewhere: Set<string>,
    signal: AbortSignal,
  ) {
    // The UID is read first, so that Packages of an earlier Namespace are never recorded under the UID of a
    // later one.
    const uid = await records.namespaceUidOf(tenant, signal);
    if (!uid) return false;
    const used = await namesUsedIn(tenant, signal);
    const observed = { uid, used, usedElsewhere, stored: archives.map(({ name }) => name) };
    const next = (record: ArchiveRecord) => nextArchiveRecord(record, { ...observed, now: Date.now() });
    await records.update(tenant, next, signal);
    return true;
  }

  async function deleteIfDue(tenant: string, archive: ArchiveInfo, signal: AbortSignal): Promise<boolean> {
    const since = records.quarantinedAt(tenant, archive.name);
    if (since === undefined || Date.now() - since < settings.quarantineMs) return false;
    if (signal.aborted || !mayPrune(tenant) || belongsToFormerTenant(archive)) return false;

    await store.remove(archive);
    metrics.pruned.archives++;
    metrics.pruned.bytes += archive.size;
    const [{ name, size }, unusedSince] = [archive, new Date(since).toISOString()];
    log.info("archive pruned", { namespace: tenant, name, size, unusedSince });
    return true;
  }

  async function namesUsedIn(namespace: string | undefined, signal: AbortSignal): Promise<Set<string>> {
    return new Set((await listReferences(kube, namespace, signal)).map(({ name }) => name));
  }

  return run;
}
