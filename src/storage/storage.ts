/** Starts the storage service (storagesvc), which stores and serves the archives of Packages. */

import { grantsArchives } from "../api/identities.ts";
import { Port } from "../api/names.ts";
import { ARCHIVE_PATH } from "../api/protocol.ts";
import { listen } from "../base/http-server.ts";
import { periodic } from "../base/periodic.ts";
import { RequestMetrics } from "../base/request-metrics.ts";
import { KIB } from "../base/streams.ts";
import { MINUTE } from "../base/time.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import type { AccessPolicy } from "./authorize.ts";
import { ArchiveBudgets } from "./budgets.ts";
import { purgeController } from "./purge-controller.ts";
import { ArchiveOwners } from "./fission/archive-owners.ts";
import { ArchiveRecords } from "./pruning/records.ts";
import { archivePruner, type PruningSettings } from "./pruning/pruner.ts";
import { listReferences } from "./references.ts";
import type { S3Settings } from "./s3/settings.ts";
import { storageRoutes, type StorageApi } from "./server.ts";
import type { ArchiveStore } from "./store.ts";
import { UnscopedArchives } from "./fission/unscoped-archives.ts";
import { VolumeStore } from "./volume-store.ts";

export interface StorageSettings {
  backend: { volume: string; isShared?: boolean } | S3Settings;
  acceptStockCli: boolean;
  pruning: PruningSettings & { enabled: boolean };
}

/** The age at which an unfinished upload is aborted. It is twice the longest time that a request may take. */
const ABANDONED_UPLOAD_MS = 60 * MINUTE;

/** Every replica serves requests. Only the leader prunes, purges and aborts unfinished uploads. */
export async function startStorage(
  context: KeyedContext,
  { backend, acceptStockCli, pruning }: StorageSettings,
): Promise<RunningComponent> {
  const { kube, keys, tenants, addresses, log, signal } = context;
  const identityOf = (name: string) => tenants.identities.of(name);
  // The AWS SDK is loaded only if S3 is used.
  const store: ArchiveStore =
    "volume" in backend
      ? await VolumeStore.open(backend.volume, backend.isShared)
      : await (await import("./s3/store.ts")).S3Store.open(backend, log);
  // The archives of an earlier tenant of the same name are not shown, and count against no budget.
  const list = async (owner?: string) =>
    (await store.list(owner)).filter(({ name }) => owner === undefined || identityOf(owner).hasArchive(name));
  const purge = purgeController(context, store);
  const budgets = new ArchiveBudgets(list, (tenant) => tenants.get(tenant)?.budget.archiveBytes);
  const unscoped = new UnscopedArchives(store, (tenant) => listReferences(kube, tenant, signal));
  tenants.identities.onChange((name) => {
    unscoped.forget(name);
    budgets.invalidate(name);
  });
  const owners = new ArchiveOwners(context);
  await owners.ledger.informer.whenSynced();
  const records = new ArchiveRecords(context);
  const prune = archivePruner(context, store, records, pruning);

  const policy: AccessPolicy = {
    keys,
    acceptStockCli,
    fission: context.fission,
    isTenant: (namespace) => tenants.serves(namespace),
    identityOf,
    isGrantedByOwner(tenant, owner, name) {
      const identity = identityOf(owner);
      return grantsArchives(tenants.get(tenant)?.archivesOf, owner, identity)(identity.tenantOfArchive(name));
    },
    mayReadUnscoped: async (tenant, name) => owners.has(tenant, name) || unscoped.isGranted(tenant, name),
    onBadSignature: (tenant) => tenants.health.requestRepair(tenant),
  };
  // Even with pruning off, a request must end a quarantine. Otherwise the archive would be deleted when pruning is
  // turned on again.
  const onUse: StorageApi["onUse"] = (key, use) =>
    (pruning.enabled || use === "requested") && records.recordUse(key, use);
  const handler = storageRoutes({ store, list, policy, budgets, log, onUse });
  const counted = new RequestMetrics(context.metrics).counting([ARCHIVE_PATH], handler);
  const listener = await listen(addresses.bind(Port.storage), counted, log);

  context.metrics.gauge(
    "cladding_peak_resident_memory_bytes",
    "Peak resident memory of the process. It also shows a transfer that ended between two scrapes.",
    () => process.resourceUsage().maxRSS * KIB,
  );

  return {
    onStartedLeading(leaderSignal) {
      void owners.recordLatePackages(leaderSignal);
      const schedule = { name: "abort-uploads", intervalMs: ABANDONED_UPLOAD_MS, log, signal: leaderSignal };
      void periodic(schedule, () => store.abortUploadsBefore?.(Date.now() - ABANDONED_UPLOAD_MS));
      purge.start(leaderSignal);
      if (pruning.enabled) void prune(leaderSignal);
    },
    budgetUsageOf: async (tenant) =>
      tenants.get(tenant) ? { archiveBytes: await budgets.usageOf(tenant) } : {},
    stop: () => listener.close(),
  };
}
