/** Purges the archives that belong to an earlier tenant of the same name. */

import type { Identity } from "../api/identities.ts";
import { Controller, watch } from "../kube/controller.ts";
import { clusterRef } from "../kube/objects.ts";
import type { Context } from "../component/context.ts";
import type { ArchiveStore } from "./store.ts";

/** Returns the controller that deletes the archives that `clad tenant purge` has marked. */
export function purgeController(context: Context, store: ArchiveStore): Controller {
  const { identities } = context.tenants;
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
        context.log.info("archive purged", { namespace: name, name: archive.name, size: archive.size });
      }
      const done = (now: Identity) => now.with((_, key) => requested.includes(key) && { purge: "done" });
      await identities.change(name, done, signal);
      return undefined;
    },
  });
}
