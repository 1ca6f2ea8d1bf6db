/** Lets Kysely run its queries on a SQLite file, through a worker thread. */

import { Worker } from "node:worker_threads";
import {
  DeleteQueryNode,
  InsertQueryNode,
  Kysely,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
  UpdateQueryNode,
  type CompiledQuery,
  type DatabaseConnection,
  type Driver,
} from "kysely";
import type { SqliteReply, SqliteRequest, Statement } from "./sqlite-worker.ts";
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

function returnsNoRows({ query }: CompiledQuery): boolean {
  const isWrite = InsertQueryNode.is(query) || UpdateQueryNode.is(query) || DeleteQueryNode.is(query);
  return isWrite && !query.returning;
}

/**
 * Returns queries on one file. They share one connection, so the caller must run one transaction at a time.
 *
 * A message to the thread costs more than most statements. So in a transaction, a write that returns no rows is sent
 * with the next other statement, which also gets its error.
 */
export function sqliteQueries(thread: SqliteThread, path: string): Queries {
  /** It is absent outside a transaction. */
  let unsent: Statement[] | undefined;
  const send = (statement: Statement) =>
    thread.send({ path, statements: [...(unsent?.splice(0) ?? []), statement] });
  const connection: DatabaseConnection = {
    async executeQuery<R>(query: CompiledQuery) {
      const statement = { sql: query.sql, parameters: query.parameters };
      if (!unsent || !returnsNoRows(query)) return { rows: (await send(statement)) as R[] };
      unsent.push(statement);
      return { rows: [] };
    },
    streamQuery() {
      throw new Error("SQLite queries are not streamed.");
    },
  };
  const driver: Driver = {
    init: () => Promise.resolve(),
    acquireConnection: () => Promise.resolve(connection),
    releaseConnection: () => Promise.resolve(),
    beginTransaction() {
      unsent = [{ sql: "begin immediate" }];
      return Promise.resolve();
    },
    async commitTransaction() {
      await send({ sql: "commit" }).finally(() => (unsent = undefined));
    },
    async rollbackTransaction() {
      unsent = undefined;
      await send({ sql: "rollback" });
    },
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
