/** The versions of the state store's schema. Never change one that has been released: add another. */

import { Migrator, sql, type Kysely, type Migration } from "kysely";
import { messageOf, UserError } from "../../base/errors.ts";

const CALL_COLUMNS = `
  store text not null, id text not null, target text not null, "function" text not null, route text,
  depth integer not null, attempts integer not null, enqueued_at bigint not null, bytes bigint not null`;

/** Large columns come last, because SQLite reads a row from its start. */
const VERSIONS: Record<string, string[]> = {
  "0001": [
    `create table stores (
      store text primary key, queued bigint not null, dead bigint not null, call_bytes bigint not null,
      result_bytes bigint not null, log_bytes bigint not null, compacted_until bigint not null, retention text)`,
    `create table queue (${CALL_COLUMNS},
      dedup text, due_at bigint not null, run_at bigint not null, lease text, last_error text,
      policy text not null, request text not null, primary key (store, id))`,
    "create index queue_due on queue (store, target, run_at)",
    "create unique index queue_dedup on queue (store, dedup) where dedup is not null",
    `create table results (${CALL_COLUMNS},
      state text not null, finished_at bigint not null, reason text, last_error text,
      response text, policy text, request text, primary key (store, id))`,
    "create index results_state on results (store, state, id)",
    `create table logs (
      store text not null, source text not null, last_time text not null, ended_at bigint not null,
      pod text not null, functions text not null, version text, bytes bigint not null, lines text not null,
      primary key (store, source, last_time))`,
    "create index logs_age on logs (store, ended_at)",
    `create table usage (
      store text not null, hour bigint not null, "function" text not null, source text not null,
      calls bigint not null, errors bigint not null, "coldStarts" bigint not null,
      "durationSeconds" double precision not null, "podSeconds" double precision not null,
      "cpuSeconds" double precision not null, "memoryGibSeconds" double precision not null,
      primary key (store, hour, "function", source))`,
  ],
};

function migrationOf(statements: string[]): Migration {
  return {
    async up(db) {
      for (const statement of statements) await sql.raw(statement).execute(db);
    },
  };
}

/** Brings a database to the latest schema, in one transaction. It refuses a schema from a later release. */
export async function migrate<T>(db: Kysely<T>): Promise<void> {
  const migrations = Object.entries(VERSIONS).map(([name, each]) => [name, migrationOf(each)] as const);
  const provider = { getMigrations: () => Promise.resolve(Object.fromEntries(migrations)) };
  const { error } = await new Migrator({ db, provider }).migrateToLatest();
  if (!error) return;
  if (!messageOf(error).startsWith("corrupted migrations")) throw error as Error;
  throw new UserError("A later release of Cladding has changed the store's schema. Upgrade to that release.");
}
