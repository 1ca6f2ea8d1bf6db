/** Lets Kysely run its queries on a SQLite file, through a worker thread. */

import { Worker } from "node:worker_threads";
import {
  CompiledQuery,
  Kysely,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
  type DatabaseConnection,
  type Driver,
} from "kysely";
import type { SqliteReply, SqliteRequest } from "./sqlite-worker.ts";
import type { Queries, Tables } from "./tables.ts";

/** A worker thread that starts on first use. If it fails, the process exits and recovers as after a crash. */
export class SqliteThread {
  readonly #program: URL;
  readonly #waiting = new Map<number, (reply: SqliteReply) => void>();
  #worker: Worker | undefined;
  #lastId = 0;

  constructor(program: URL) {
    this.#program = program;
  }

  async send(request: Omit<SqliteRequest, "id">): Promise<unknown[]> {
    this.#worker ??= new Worker(this.#program).on("message", (reply: SqliteReply) => {
      this.#waiting.get(reply.id)?.(reply);
      this.#waiting.delete(reply.id);
    });
    const id = ++this.#lastId;
    this.#worker.postMessage({ id, ...request });
    const { rows = [], error } = await new Promise<SqliteReply>((resolve) => this.#waiting.set(id, resolve));
    if (error !== undefined) throw new Error(error);
    return rows;
  }

  async stop(): Promise<void> {
    const worker = this.#worker;
    this.#worker = undefined;
    await worker?.terminate();
  }
}

/** SQLite changes a schema within a transaction, although Kysely assumes that it does not. */
class TransactionalAdapter extends SqliteAdapter {
  override get supportsTransactionalDdl(): boolean {
    return true;
  }
}

/** Returns queries on one file. They share one connection, so the caller must run one transaction at a time. */
export function sqliteQueries(thread: SqliteThread, path: string): Queries {
  const connection: DatabaseConnection = {
    executeQuery: async <R>({ sql, parameters }: CompiledQuery) => ({
      rows: (await thread.send({ path, sql, parameters })) as R[],
    }),
    streamQuery() {
      throw new Error("SQLite queries are not streamed.");
    },
  };
  const run = async (sql: string) => void (await connection.executeQuery(CompiledQuery.raw(sql)));
  const driver: Driver = {
    init: () => Promise.resolve(),
    acquireConnection: () => Promise.resolve(connection),
    releaseConnection: () => Promise.resolve(),
    beginTransaction: () => run("begin immediate"),
    commitTransaction: () => run("commit"),
    rollbackTransaction: () => run("rollback"),
    destroy: () => Promise.resolve(),
  };
  return new Kysely<Tables>({
    dialect: {
      createDriver: () => driver,
      createAdapter: () => new TransactionalAdapter(),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (db) => new SqliteIntrospector(db),
    },
  });
}
