/** Implements each operation of the state store's protocol. */

import { parseStoreName, type Responses, type UsageRow } from "../api/store-protocol.ts";
import type { Operation, RequestOf } from "../api/store-requests.ts";
import { HttpError } from "../base/http-server.ts";
import { cancel, getInvocation, listInvocations, redrive, takeDeadLetters } from "./calls/invocations.ts";
import { appendLog, readLog } from "./logs.ts";
import type { Stores } from "./stores.ts";
import { exportRows, importRows } from "./transfer.ts";
import { readUsage, recordUsage } from "./usage.ts";

/** `store` is empty for an operation on all stores. */
export type Operations = {
  [O in Operation]: (store: string, request: RequestOf<O>) => Promise<Responses[O]>;
};

export function operationsOn(stores: Stores): Operations {
  const { database } = stores;
  const requireRoom = () => {
    if (!database.hasRoom())
      throw new HttpError(503, "The state store's volume is full. An administrator must enlarge it.");
  };

  /** A call that dies again meanwhile is not taken a second time. */
  const takeAll = async (store: string, filter: RequestOf<"purge">, isRedriven: boolean) => {
    const before = Date.now();
    let count = 0;
    for (let taken = Number(await database.has(store)); taken > 0; count += taken)
      taken = await stores.write(store, async (tx) => {
        const rows = await takeDeadLetters(tx, filter, before);
        if (isRedriven) await redrive(tx, rows);
        return rows.length;
      });
    if (isRedriven && count > 0) stores.dispatcherOf(store).reload();
    return { count };
  };

  const usageOf = async (store: string, request: RequestOf<"readUsage">): Promise<UsageRow[]> => {
    const { namespace, key } = parseStoreName(store);
    const tenant = stores.isCurrent(store) ? namespace : `${namespace}/${key ?? ""}`;
    const rows = await stores.read(store, (db) => readUsage(db, store, request));
    return (rows ?? []).map((row) => ({ tenant, ...row }));
  };

  return {
    enqueue(store, { calls }) {
      requireRoom();
      return stores.dispatcherOf(store).enqueue(calls);
    },
    getInvocation: async (store, { id }) =>
      (await stores.read(store, (db) => getInvocation(db, store, id))) ?? null,
    listInvocations: async (store, request) =>
      (await stores.read(store, (db) => listInvocations(db, store, request))) ?? [],
    async cancel(store, { id }) {
      const count = (await database.has(store)) ? await stores.write(store, (tx) => cancel(tx, id)) : 0;
      if (count > 0) stores.dispatcherOf(store).reload();
      return { count };
    },
    redrive: (store, filter) => takeAll(store, filter, true),
    purge: (store, filter) => takeAll(store, filter, false),
    async appendLog(store, request) {
      requireRoom();
      await stores.write(store, (tx) => appendLog(tx, request, stores.limitsOf(store).logBytes));
      return null;
    },
    readLog: (store, request) => readLog((work) => stores.read(store, work), store, request),
    recordUsage: (store, { records }) =>
      stores.write(store, (tx) => recordUsage(tx, records)).then(() => null),
    async readUsage(store, request) {
      const rows: UsageRow[][] = [];
      for (const each of store ? [store] : await database.names()) rows.push(await usageOf(each, request));
      return rows.flat();
    },
    async listStores() {
      await stores.load();
      return (await database.names()).sort().map((name) => {
        const {
          queued = 0,
          dead = 0,
          call_bytes = 0,
          result_bytes = 0,
          log_bytes = 0,
        } = stores.totals.get(name) ?? {};
        const bytes = call_bytes + result_bytes + log_bytes;
        return { name, isCurrent: stores.isCurrent(name), queued, deadLetters: dead, bytes };
      });
    },
    exportRows: async (store, request) =>
      (await stores.read(store, (db) => exportRows(db, store, request))) ?? { rows: [] },
    async importRows(store, { table, rows }) {
      requireRoom();
      const count = await stores.write(store, (tx) => importRows(tx, table, rows));
      if (table === "queue") stores.dispatcherOf(store).reload();
      return { count };
    },
    async snapshot() {
      if (!database.snapshot)
        throw new HttpError(409, "The store is in PostgreSQL. Back it up with PostgreSQL's own tools.");
      return { count: await database.snapshot() };
    },
  };
}
