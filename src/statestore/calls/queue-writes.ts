/** The writes that move calls into, through and out of a store's queue. Each runs within a transaction. */

import type { Acceptance } from "../../api/store-protocol.ts";
import { inGroupsOf } from "../../base/data.ts";
import type { Write } from "../database/database.ts";
import type { QueueRow, ResultRow } from "../database/tables.ts";
import type { Limits } from "../limits.ts";
import type { Decision } from "./decide.ts";
import { count } from "./rows.ts";

/** Both databases limit the parameters of a statement. */
const ROWS_PER_STATEMENT = 500;

export async function insertQueued({ db }: Write, rows: QueueRow[]): Promise<void> {
  for (const group of inGroupsOf(ROWS_PER_STATEMENT, rows))
    await db.insertInto("queue").values(group).execute();
}

export async function insertResults({ db, totals }: Write, rows: ResultRow[]): Promise<void> {
  for (const group of inGroupsOf(ROWS_PER_STATEMENT, rows))
    await db.insertInto("results").values(group).execute();
  count(totals, rows);
}

/** Returns an answer for each new call, and the calls to insert. Those are counted in the totals already. */
export async function admit({ db, store, totals }: Write, rows: QueueRow[], limits: Limits) {
  const keys = rows.flatMap(({ dedup }) => dedup ?? []);
  const query = db
    .selectFrom("queue")
    .select(["dedup", "id"])
    .where("store", "=", store)
    .where("dedup", "in", keys);
  const idByKey = new Map((keys.length > 0 ? await query.execute() : []).map(({ dedup, id }) => [dedup, id]));
  const admitted: QueueRow[] = [];
  const answers = rows.map((row): Acceptance => {
    const earlier = idByKey.get(row.dedup);
    if (earlier) return { id: earlier };
    if (totals.queued >= limits.queuedCalls) return { overBudget: "queuedCalls" };
    if (totals.call_bytes + row.bytes > limits.callBytes) return { overBudget: "storeBytes" };
    if (row.dedup) idByKey.set(row.dedup, row.id);
    count(totals, [row]);
    admitted.push(row);
    return { id: row.id };
  });
  return { answers, admitted };
}

export interface Ended extends Decision {
  claimed: QueueRow;
}

/**
 * Takes ended attempts out of the queue, stores their results, and returns the calls to insert in their place. An
 * attempt that has lost its lease, because it was cancelled or has been claimed again, changes nothing.
 */
export async function settle(tx: Write, ended: Ended[]): Promise<QueueRow[]> {
  if (ended.length === 0) return [];
  const claimed = ended.map((each) => each.claimed);
  const deleted = await tx.db
    .deleteFrom("queue")
    .where((row) => row.and(heldBy(tx, claimed).map(([column, values]) => row(column, "in", values))))
    .returning(["id", "bytes"])
    .execute();
  count(tx.totals, deleted, -1);
  const ids = new Set(deleted.map(({ id }) => id));
  const held = ended.filter((each) => ids.delete(each.claimed.id));
  await insertResults(
    tx,
    held.flatMap(({ result }) => result ?? []),
  );
  const queued = held.flatMap((each) => each.queued ?? []);
  count(tx.totals, queued);
  return queued;
}

/** Extends the leases of running attempts, and returns the ids of those that still hold one. */
export async function renew(tx: Write, rows: QueueRow[], until: number): Promise<Set<string>> {
  if (rows.length === 0) return new Set();
  const renewed = await tx.db
    .updateTable("queue")
    .set({ run_at: until })
    .where((row) => row.and(heldBy(tx, rows).map(([column, values]) => row(column, "in", values))))
    .returning("id")
    .execute();
  return new Set(renewed.map(({ id }) => id));
}

function heldBy({ store }: Write, rows: QueueRow[]) {
  return [
    ["store", [store]],
    ["id", rows.map(({ id }) => id)],
    ["lease", [...new Set(rows.map(({ lease }) => lease))]],
  ] as const;
}

/** Returns the first calls of a target, in the order in which they are due. */
export function nextCalls({ db, store }: Write, target: string, limit: number) {
  return db
    .selectFrom("queue")
    .select(["id", "bytes", "run_at"])
    .where("store", "=", store)
    .where("target", "=", target)
    .orderBy("run_at")
    .limit(limit)
    .execute();
}

/** Starts an attempt of each call. */
export async function claim(
  { db, store }: Write,
  ids: string[],
  lease: string,
  until: number,
): Promise<QueueRow[]> {
  if (ids.length === 0) return [];
  return db
    .updateTable("queue")
    .set((row) => ({ lease, run_at: until, attempts: row("attempts", "+", 1) }))
    .where("store", "=", store)
    .where("id", "in", ids)
    .returningAll()
    .execute();
}

/** Returns when each target's first call is due. It reads one index entry for each target, however long the queue is. */
export async function dueTimes({ db, store }: Write): Promise<Map<string, number>> {
  const times = new Map<string, number>();
  const inOrder = db.selectFrom("queue").select(["target", "run_at"]).where("store", "=", store);
  for (let after = ""; ;) {
    const next = await inOrder
      .where("target", ">", after)
      .orderBy("target")
      .orderBy("run_at")
      .limit(1)
      .executeTakeFirst();
    if (!next) return times;
    times.set((after = next.target), next.run_at);
  }
}

/** Deletes the oldest results that are no dead letters, until the rest fit in `maxBytes`. */
export async function evictResults(tx: Write, maxBytes: number): Promise<void> {
  // In groups, so that most transactions delete none. The group is smaller where the budget holds few rows.
  const group = Math.max(Math.min(Math.floor(maxBytes / 1e6), 200), 1);
  for (const state of ["cancelled", "succeeded"] as const)
    for (let statements = 0; tx.totals.result_bytes > maxBytes && statements < 200; statements++)
      if ((await deleteResults(tx, resultIds(tx, state).orderBy("id").limit(group))) === 0) break;
}

export function resultIds({ db, store }: Write, state: ResultRow["state"]) {
  return db.selectFrom("results").select("id").where("store", "=", store).where("state", "=", state);
}

/** Returns how many results it has deleted. */
export async function deleteResults(
  { db, store, totals }: Write,
  ids: ReturnType<typeof resultIds>,
): Promise<number> {
  const deleted = await db
    .deleteFrom("results")
    .where("store", "=", store)
    .where("id", "in", ids)
    .returning(["state", "bytes"])
    .execute();
  count(totals, deleted, -1);
  return deleted.length;
}
