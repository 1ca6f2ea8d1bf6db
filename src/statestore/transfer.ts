/** Reads a store's rows for an export, and writes them for an import. An import can be repeated. */

import { sql, type SqlBool } from "kysely";
import * as z from "zod/mini";
import { STATES } from "../api/invocations.ts";
import type { Responses } from "../api/store-protocol.ts";
import { usageRecord, type ExportedRow, type RequestOf } from "../api/store-requests.ts";
import type { TableName } from "../api/store-tables.ts";
import { isRecord, parseJson, sumOf } from "../base/data.ts";
import { MIB } from "../base/streams.ts";
import { count } from "./calls/rows.ts";
import type { Write } from "./database/database.ts";
import { KEYS, type Queries } from "./database/tables.ts";
import { parsed } from "./parse.ts";
import { ALL_SOURCES, keepHighest } from "./usage.ts";

const MAX_PAGE_BYTES = 4 * MIB;
const MAX_PAGE_ROWS = 500;

const [text, number] = [z.string(), z.int()];
const json = text.check(z.refine((value) => isRecord(parseJson(value)), "must be a JSON object"));
const call = {
  id: text.check(z.regex(/^[0-9a-f]{32}$/)),
  target: text,
  function: text,
  route: z.nullable(text),
  depth: number,
  attempts: number,
  enqueued_at: number,
  bytes: number,
  last_error: z.nullable(text),
};

/** The rows of an export. This is the format of users' files, so it must not change. */
const ROWS = {
  queue: z.object({
    ...call,
    dedup: z.nullable(text),
    due_at: number,
    run_at: number,
    lease: z.nullable(text),
    policy: json,
    request: json,
  }),
  results: z.object({
    ...call,
    state: z.enum(STATES.filter((state) => state !== "queued" && state !== "running")),
    finished_at: number,
    reason: z.nullable(text),
    response: z.nullable(json),
    policy: z.nullable(json),
    request: z.nullable(json),
  }),
  logs: z.object({
    source: text,
    last_time: text,
    ended_at: number,
    pod: text,
    functions: text,
    version: z.nullable(text),
    bytes: number,
    lines: z.base64(),
  }),
  usage: usageRecord,
};

export async function exportRows(
  db: Queries,
  store: string,
  { table, after }: RequestOf<"exportRows">,
): Promise<Responses["exportRows"]> {
  const key = sql.join(KEYS[table].map((column) => sql.ref(column)));
  const isLater = after ? sql<SqlBool>`(${key}) > (${sql.join(after)})` : sql`true`;
  const page = async (columns: string, limit: number) => {
    const query = sql<ExportedRow>`select ${sql.raw(columns)} from ${sql.table(table)} where store = ${store} and ${isLater} order by ${key} limit ${limit}`;
    return (await query.execute(db)).rows;
  };
  let bytes = 0;
  const sizes = await page(table === "usage" ? "1 as bytes" : "bytes", MAX_PAGE_ROWS);
  const fitting = sizes.filter((row, i) => (bytes += Number(row.bytes)) <= MAX_PAGE_BYTES || i === 0);
  const rows = (await page("*", fitting.length)).map(({ store: _, ...row }) => row);
  const last = rows.at(-1);
  return { rows, next: last && KEYS[table].map((column) => last[column] ?? null) };
}

/** Returns how many rows it has added. It skips a call that the store has already, in any state. */
export async function importRows(tx: Write, table: TableName, given: ExportedRow[]): Promise<number> {
  const { db, store, totals } = tx;
  if (given.length === 0) return 0;
  if (table === "usage") return importUsage(tx, given);
  if (table === "logs") {
    const rows = given.map((row) => ({ ...parsed(ROWS.logs, row), store }));
    const added = await db
      .insertInto("logs")
      .values(rows)
      .onConflict((conflict) => conflict.doNothing())
      .returning("bytes")
      .execute();
    totals.log_bytes += sumOf(added, ({ bytes }) => bytes);
    return added.length;
  }
  const rows = given.map((row) => ({ ...parsed(ROWS[table], row), store }));
  const known = new Set<string>();
  for (const each of ["queue", "results"] as const) {
    const query = db
      .selectFrom(each)
      .select("id")
      .where("store", "=", store)
      .where(
        "id",
        "in",
        rows.map(({ id }) => id),
      );
    for (const { id } of await query.execute()) known.add(id);
  }
  const added = rows.filter(({ id }) => !known.has(id) && known.add(id));
  // A deduplication key may be in use here, by another call.
  const values = added.map((row) => ("dedup" in row ? { ...row, dedup: null } : row));
  if (values.length > 0) await db.insertInto(table).values(values).execute();
  count(totals, added);
  return added.length;
}

/** An hour that either store has compacted has one row for each function. The other's rows must not be added to it. */
async function importUsage(tx: Write, given: ExportedRow[]): Promise<number> {
  const records = given.map((row) => parsed(ROWS.usage, row));
  const stored = await tx.db
    .selectFrom("usage")
    .select(["hour", "function", "source"])
    .where("store", "=", tx.store)
    .where("hour", "in", [...new Set(records.map(({ hour }) => hour))])
    .execute();
  const keyOf = ({ hour, function: fn }: (typeof stored)[number], isCompacted: boolean) =>
    `${hour} ${fn} ${isCompacted}`;
  const forms = new Set(stored.map((row) => keyOf(row, row.source === ALL_SOURCES)));
  const added = records.filter((record) => !forms.has(keyOf(record, record.source !== ALL_SOURCES)));
  await keepHighest(tx, added);
  return added.length;
}
