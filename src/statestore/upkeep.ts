/** Expires each store's data, deletes the stores of purged tenants, and merges those of one tenant. */

import type { RequestOf } from "../api/store-requests.ts";
import { TABLES } from "../api/store-tables.ts";
import type { Retention } from "../api/tenants.ts";
import type { Logger } from "../base/log.ts";
import { expire } from "./expiry.ts";
import type { Stores } from "./stores.ts";
import { exportRows, importRows } from "./transfer.ts";

/** Moves or deletes a store if its tenant's identity requires that. Returns whether the store is still there. */
export async function followIdentity(stores: Stores, store: string, log: Logger): Promise<boolean> {
  const owner = stores.ownerOf(store);
  if (owner === store) return true;
  if (owner) await copy(stores, store, owner);
  await stores.drop(store);
  log.info(owner ? "store merged" : "store purged", { store, into: owner });
  if (owner) stores.dispatcherOf(owner).reload();
  return false;
}

async function copy(stores: Stores, from: string, to: string): Promise<void> {
  for (const table of TABLES)
    for (let request: RequestOf<"exportRows"> = { table }; ;) {
      const page = await stores.read(from, (db) => exportRows(db, from, request));
      if (!page?.next) break;
      await stores.write(to, (tx) => importRows(tx, table, page.rows));
      request = { table, after: page.next };
    }
}

/** A tenant that has left keeps the retention that it last had. `fallback` is for a store that has none. */
export async function expireStore(stores: Stores, store: string, fallback: Retention): Promise<void> {
  const current = stores.tenantOf(store)?.retention;
  const saved = await stores.write(store, ({ totals }) => {
    if (current) totals.retention = JSON.stringify(current);
    return Promise.resolve(totals.retention);
  });
  const retention = saved ? (JSON.parse(saved) as Retention) : fallback;
  await expire((work) => stores.write(store, work), retention, stores.limitsOf(store), Date.now());
  await stores.database.shrink?.(store);
}
