/** The worker thread that runs SQLite's statements, since each of them blocks until the disk has answered. */

import { parentPort } from "node:worker_threads";
import Sqlite from "libsql";
import { getOrCreate } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { debounce, SECOND } from "../../base/time.ts";
import { collectGarbage } from "../../base/garbage-collection.ts";

export interface Statement {
  sql: string;
  parameters?: readonly unknown[];
}

/** The statements run in order until one fails, and the reply has the rows of the last. Without any, it closes the file. */
export interface SqliteRequest {
  id: number;
  path: string;
  statements?: Statement[];
}

export interface SqliteReply {
  id: number;
  rows?: unknown[];
  error?: string;
}

/** With `synchronous = full`, a commit is on disk when it returns. */
const SETTINGS = `
  pragma auto_vacuum = incremental; pragma journal_mode = wal; pragma synchronous = full;
  pragma journal_size_limit = 8388608; pragma temp_store = memory; pragma busy_timeout = 5000;`;

const MAX_STATEMENTS = 64;

const files = new Map<string, { db: Sqlite.Database; statements: Map<string, Sqlite.Statement> }>();

/** libsql frees a statement, and closes the file that it uses, only when V8 has collected it. */
const freeStatements = debounce(collectGarbage, SECOND);

function open(path: string) {
  const db = new Sqlite(path);
  db.exec(SETTINGS);
  return { db, statements: new Map<string, Sqlite.Statement>() };
}

function run(path: string, { sql, parameters = [] }: Statement): unknown[] {
  const { db, statements } = getOrCreate(files, path, () => open(path));
  // SQLite has rolled back by itself after some errors, such as a full disk.
  if (sql === "rollback" && !db.inTransaction) return [];
  if (statements.size >= MAX_STATEMENTS) {
    statements.clear();
    freeStatements();
  }
  try {
    return getOrCreate(statements, sql, () => db.prepare(sql)).all(parameters);
  } catch (error) {
    statements.delete(sql);
    throw error;
  }
}

function close(path: string): void {
  files.get(path)?.db.close();
  files.delete(path);
  freeStatements();
}

parentPort?.on("message", ({ id, path, statements }: SqliteRequest) => {
  const reply: SqliteReply = { id };
  try {
    if (!statements) close(path);
    for (const statement of statements ?? []) reply.rows = run(path, statement);
  } catch (error) {
    reply.error = messageOf(error);
  }
  parentPort?.postMessage(reply);
});
