/** The archives under a name that belong to an earlier tenant of that name. */
import type { Identity } from "../api/identities.ts";
import { clusterRef } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context } from "../component/context.ts";
import type { ArchiveStore } from "./store.ts";

/** The store, whose list of a tenant's archives leaves those out. So they are not shown, and count toward no budget. */
export function withoutFormerTenants(
  store: ArchiveStore,
  identityOf: (name: string) => Identity,
): ArchiveStore {
  return {
    idPrefix: store.idPrefix,
    stage: store.stage.bind(store),
    sizeOf: store.sizeOf.bind(store),
    open: store.open.bind(store),
    remove: store.remove.bind(store),
    freeBytes: store.freeBytes?.bind(store),
    list: async (owner) =>
      (await store.list(owner)).filter(
        ({ name }) => owner === undefined || identityOf(owner).hasArchive(name),
      ),
  };
}

/** Deletes the archives that `clad tenant purge` has asked it to. Gives the work for the leader. */
export function purging({ tenants, log }: Context, store: ArchiveStore): (leaderSignal: AbortSignal) => void {
  const { identities } = tenants;
  const reconcile: Reconciler = async ({ name }, signal) => {
    const identity = identities.of(name);
    const requested = identity.keys.filter((key) => identity.record[key]?.purge === "requested");
    if (requested.length === 0) return undefined;
    for (const archive of await store.list(name)) {
      signal.throwIfAborted();
      if (!identity.isPurged(identity.tenantOfArchive(archive.name))) continue;
      await store.remove(archive);
      log.info("archive purged", { namespace: name, name: archive.name, size: archive.size });
    }
    const done = (now: Identity) => now.with((_, key) => requested.includes(key) && { purge: "done" });
    await identities.change(name, done, signal);
    return undefined;
  };
  const queue = new WorkQueue({ reconcile, log, workers: 2 });
  identities.onChange((name) => queue.add(clusterRef(name)));
  return (leaderSignal) => queue.run(leaderSignal, identities.ledger.tenants().map(clusterRef));
}
