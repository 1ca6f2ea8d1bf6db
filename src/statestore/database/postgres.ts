/** Keeps all stores in one PostgreSQL database, which any number of replicas share. */

import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import { TABLES } from "../../api/store-tables.ts";
import type { Logger } from "../../base/log.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { write, type Database } from "./database.ts";
import { migrate } from "./migrations.ts";
import type { Tables } from "./tables.ts";

const MAX_CONNECTIONS = 10;

export async function openPostgres(dsn: string, log: Logger): Promise<Database> {
  // Times and sizes fit in a number. By default, they would be read as text.
  const types = new pg.TypeOverrides();
  for (const type of [pg.types.builtins.INT8, pg.types.builtins.NUMERIC]) types.setTypeParser(type, Number);
  const pool = new pg.Pool({
    connectionString: dsn,
    max: MAX_CONNECTIONS,
    types,
    application_name: "cladding-statestore",
    keepAlive: true,
    connectionTimeoutMillis: 5 * SECOND,
    query_timeout: MINUTE,
    // The transaction of a replica whose node has failed would otherwise keep its store locked.
    idle_in_transaction_session_timeout: 15 * SECOND,
  });
  // Without these listeners, a restart of PostgreSQL would end this process.
  pool.on("error", (error) => log.warn("lost a connection to PostgreSQL", { error }));
  pool.on("connect", (client) => client.on("error", () => undefined));
  const db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool }) });
  await migrate(db).catch(async (error: unknown) => {
    await db.destroy();
    throw error;
  });

  const database: Database = {
    use: (_, work) => work(db),
    has: () => Promise.resolve(true),
    names: async () => (await db.selectFrom("stores").select("store").execute()).map(({ store }) => store),
    listAll: () => db.selectFrom("stores").selectAll().execute(),
    drop: (store) =>
      write(database, store, async (tx) => {
        for (const table of [...TABLES, "stores"] as const)
          await tx.db.deleteFrom(table).where("store", "=", store).execute();
      }),
    hasRoom: () => true,
    close: () => db.destroy(),
  };
  return database;
}
