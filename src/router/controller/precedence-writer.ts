/** Writes each tenant's route precedence to the ledger. Only the leader runs it. */

import { GLOBAL_SHARD } from "../../api/ledger.ts";
import { SECOND } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { Controller } from "../../kube/controller.ts";
import { clusterRef } from "../../kube/objects.ts";
import type { EncodedRecord } from "./precedence-store.ts";
import type { RouteSync } from "./route-sync.ts";

/** The thread that serves requests encodes a record as a whole. So the write of a large record waits for more changes. */
const WRITE_DELAY_MS_PER_ROUTE = 0.2;

export function precedenceWriter(context: Context, routes: RouteSync): Controller {
  const { tasks, triggers, store, precedence, reserved } = routes;
  /** The tenants whose record this leader has not written yet. */
  const unwritten = new Set<string>();
  let taskCount = 0;

  const encode = (tenant: string) => {
    // If the first list arrives after this line, its triggers are queued behind this task, and the record lacks them.
    const wasListed = triggers.isSynced(tenant);
    return new Promise<EncodedRecord>((resolve) =>
      tasks.add(tenant, `encode ${taskCount++}`, function* () {
        const current = [precedence.ledgerEntries(tenant), reserved.ledgerEntries(tenant)];
        resolve(yield* store.encode(tenant, wasListed && triggers.isSynced(tenant), current));
      }),
    );
  };

  const controller = new Controller(context, {
    name: "route-precedence",
    initialRefs() {
      for (const tenant of precedence.tenants()) unwritten.add(tenant);
      return [...unwritten, GLOBAL_SHARD].map(clusterRef);
    },
    async reconcile({ ref: { name: tenant }, signal }) {
      const retry = { requeueAfterMs: SECOND };
      if (!store.ledger.isSynced || (tenant === GLOBAL_SHARD && unwritten.size > 0)) return retry;
      // The record of a former tenant that has been purged is not written again.
      const needsRecord = context.tenants.get(tenant) ?? store.ledger.parts(tenant).length > 0;
      if (tenant === GLOBAL_SHARD) await store.endPathSharing(signal);
      else if (needsRecord && !(await store.write(tenant, await encode(tenant), signal))) return retry;
      unwritten.delete(tenant);
      return undefined;
    },
  });
  routes.precedenceChanges.add((tenant) =>
    controller.enqueueAfter(clusterRef(tenant), precedence.triggerCount(tenant) * WRITE_DELAY_MS_PER_ROUTE),
  );
  return controller;
}
