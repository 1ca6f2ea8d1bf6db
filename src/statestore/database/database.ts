/** What the state store needs from a database, and the transaction in which every write runs. */

import type { Queries, StoreRow } from "./tables.ts";

export interface Database {
  /** Runs queries on the database that holds `store`. Each must select that store's rows itself. */
  use<T>(store: string, work: (db: Queries) => Promise<T>): Promise<T>;
  /** Returns whether anything has been written to the store. `use` would create a file for it. */
  has(store: string): Promise<boolean>;
  names(): Promise<string[]>;
  /** Returns the row of every store. Only a database that other replicas write to has this. */
  listAll?(): Promise<StoreRow[]>;
  /** Deletes a store and all that is in it. */
  drop(store: string): Promise<void>;
  /** Returns whether there is room for new data. Some is kept back, so that stored calls can finish. */
  hasRoom(): boolean;
  /** Gives the space of deleted rows back to the file system. */
  shrink?(store: string): Promise<void>;
  /** Writes a snapshot of each store that has changed, and returns how many. */
  snapshot?(): Promise<number>;
  close(): Promise<void>;
}

/** A transaction on one store. */
export interface Write {
  db: Queries;
  store: string;
  /** The store's row. Changes to it are saved with the transaction. */
  totals: StoreRow;
}

const EMPTY = { queued: 0, dead: 0, call_bytes: 0, result_bytes: 0, log_bytes: 0, compacted_until: 0 };

/** Runs `work` in a transaction. It first locks the store's row, so replicas write to one store in turn. */
export function write<T>(database: Database, store: string, work: (tx: Write) => Promise<T>): Promise<T> {
  return database.use(store, (connection) =>
    connection.transaction().execute(async (db) => {
      const before = await db
        .insertInto("stores")
        .values({ store, ...EMPTY })
        .onConflict((conflict) => conflict.column("store").doUpdateSet({ store }))
        .returningAll()
        .executeTakeFirstOrThrow();
      const totals = { ...before };
      const result = await work({ db, store, totals });
      if (JSON.stringify(totals) !== JSON.stringify(before))
        await db.updateTable("stores").set(totals).where("store", "=", store).execute();
      return result;
    }),
  );
}

/** Runs queries that change nothing. It returns `undefined` for a store that does not exist. */
export async function read<T>(
  database: Database,
  store: string,
  work: (db: Queries) => Promise<T>,
): Promise<T | undefined> {
  return (await database.has(store)) ? database.use(store, work) : undefined;
}
