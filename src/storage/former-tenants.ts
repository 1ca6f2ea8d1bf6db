/** Hides and purges the archives that belong to an earlier tenant of the same name. */

import type { Identity } from "../api/identities.ts";
import { Controller, watch } from "../kube/controller.ts";
import { clusterRef } from "../kube/objects.ts";
import type { Context } from "../component/context.ts";
import type { ArchiveStore } from "./store.ts";

/**
 * Wraps a store so that a tenant's list leaves out those archives. They are then not shown, and count against
 * no budget.
 */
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

/** Returns the controller that deletes the archives that `clad tenant purge` has marked. */
export function purgeController(context: Context, store: ArchiveStore): Controller {
  const [{ identities }, log] = [context.tenants, context.log];
  return new Controller(context, {
    name: "archive-purge",
    workers: 2,
    initialRefs: () => identities.ledger.tenants().map(clusterRef),
    watches: [watch(identities, (name) => [clusterRef(name)])],
    async reconcile({ ref: { name }, signal }) {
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
    },
  });
}
