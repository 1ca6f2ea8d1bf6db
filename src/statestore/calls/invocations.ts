/** Reads a store's calls for its members, cancels a call, and redrives or purges dead letters. */

import { parseQualifiedName } from "../../api/function-target.ts";
import { ID_PREFIX, type Invocation, type InvocationDetails } from "../../api/invocations.ts";
import type { RequestOf } from "../../api/store-requests.ts";
import { compareText } from "../../base/data.ts";
import type { Write } from "../database/database.ts";
import type { Queries, QueueRow, ResultRow } from "../database/tables.ts";
import { insertQueued, insertResults } from "./queue-writes.ts";
import { count, redrivenRowOf, resultRowOf, TOPIC_PREFIX, topicOf } from "./rows.ts";
import { sql, type SqlBool } from "kysely";

const COLUMNS = ["id", "target", "function", "route", "attempts", "enqueued_at", "last_error"] as const;

type Summary = Pick<QueueRow, (typeof COLUMNS)[number]> &
  (Pick<QueueRow, "lease" | "run_at"> | Pick<ResultRow, "state" | "finished_at" | "reason">);

/** How many dead letters one transaction redrives or purges. A redriven one is held in memory. */
export const DEAD_LETTERS_PER_WRITE = 50;

const digitsOf = (id: string) => id.replace(ID_PREFIX, "");
const asTime = (ms: number) => new Date(ms).toISOString();

function invocationOf(row: Summary): Invocation {
  const { version, alias } = parseQualifiedName(row.target);
  const progress =
    "state" in row
      ? { state: row.state, finishedAt: asTime(row.finished_at), reason: row.reason ?? undefined }
      : row.lease
        ? { state: "running" as const }
        : { state: "queued" as const, nextAttemptAt: asTime(row.run_at) };
  return {
    id: ID_PREFIX + row.id,
    ...progress,
    function: row.function,
    qualifier: version ?? alias,
    topic: topicOf(row),
    route: row.route ?? undefined,
    attempts: row.attempts,
    enqueuedAt: asTime(row.enqueued_at),
    lastError: row.last_error ?? undefined,
  };
}

export async function getInvocation(
  db: Queries,
  store: string,
  id: string,
): Promise<InvocationDetails | undefined> {
  const find = (table: "queue" | "results") =>
    db
      .selectFrom(table)
      .selectAll()
      .where("store", "=", store)
      .where("id", "=", digitsOf(id))
      .executeTakeFirst();
  // A call that finishes between two queries moves from the first table to the second. A redriven one moves back.
  const row = ((await find("queue")) ?? (await find("results")) ?? (await find("queue"))) as
    QueueRow | ResultRow | undefined;
  if (!row) return undefined;
  const parsed = (text: string | null) => (text ? (JSON.parse(text) as never) : undefined);
  const response = "response" in row ? parsed(row.response) : undefined;
  return {
    ...invocationOf(row),
    response,
    request: parsed(row.request),
    policy: parsed(row.policy),
    depth: row.depth,
  };
}

/** Returns the condition for the rows of either table that pass a filter. */
function matching(store: string, filter: { function?: string; topics?: boolean; ids?: string[] }) {
  const conditions = [
    sql`store = ${store}`,
    filter.function !== undefined && sql`"function" = ${filter.function}`,
    filter.topics !== undefined &&
      sql`target ${sql.raw(filter.topics ? "like" : "not like")} ${`${TOPIC_PREFIX}%`}`,
    filter.ids && sql`id in (${sql.join(["", ...filter.ids.map(digitsOf)])})`,
  ];
  return sql<SqlBool>`${sql.join(conditions.filter(Boolean), sql` and `)}`;
}

export async function listInvocations(
  db: Queries,
  store: string,
  request: RequestOf<"listInvocations">,
): Promise<Invocation[]> {
  const { state, limit, oldestFirst, after } = request;
  const order = oldestFirst ? "asc" : "desc";
  const isLater = sql<SqlBool>`id ${sql.raw(oldestFirst ? ">" : "<")} ${after ? digitsOf(after) : oldestFirst ? "" : "g"}`;
  const queue = db
    .selectFrom("queue")
    .select([...COLUMNS, "lease", "run_at"])
    .where(matching(store, request))
    .where(isLater);
  const results = db
    .selectFrom("results")
    .select([...COLUMNS, "state", "finished_at", "reason"])
    .where(matching(store, request))
    .where(isLater);
  const isInQueue = state === "queued" || state === "running";
  const rows: Summary[] = [];
  if (isInQueue || !state) {
    const query = isInQueue ? queue.where("lease", state === "running" ? "is not" : "is", null) : queue;
    rows.push(...(await query.orderBy("id", order).limit(limit).execute()));
  }
  if (!isInQueue)
    rows.push(
      ...(await (state ? results.where("state", "=", state) : results)
        .orderBy("id", order)
        .limit(limit)
        .execute()),
    );
  const latest = [...new Map(rows.map((row) => [row.id, row])).values()];
  return latest
    .sort((a, b) => compareText(a.id, b.id) * (oldestFirst ? 1 : -1))
    .slice(0, limit)
    .map(invocationOf);
}

/** Returns how many calls it has cancelled. One that has finished stays as it is. */
export async function cancel(tx: Write, id: string): Promise<number> {
  const rows = await tx.db
    .deleteFrom("queue")
    .where(matching(tx.store, { ids: [id] }))
    .returningAll()
    .execute();
  count(tx.totals, rows, -1);
  await insertResults(
    tx,
    rows.map((row) => resultRowOf(row, { state: "cancelled", finished_at: Date.now() })),
  );
  return rows.length;
}

/** Deletes some of the dead letters that died before `before`, and returns them. */
export async function takeDeadLetters(
  { db, store, totals }: Write,
  filter: RequestOf<"purge">,
  before: number,
) {
  const selected = db
    .selectFrom("results")
    .select("id")
    .where(matching(store, filter))
    .where("state", "=", "failed")
    .where("finished_at", "<=", before)
    .limit(DEAD_LETTERS_PER_WRITE);
  const rows = await db
    .deleteFrom("results")
    .where("store", "=", store)
    .where("id", "in", selected)
    .returningAll()
    .execute();
  count(totals, rows, -1);
  return rows;
}

export async function redrive(tx: Write, deadLetters: ResultRow[]): Promise<void> {
  const rows = deadLetters.map((row) => redrivenRowOf(row, Date.now()));
  await insertQueued(tx, rows);
  count(tx.totals, rows);
}
