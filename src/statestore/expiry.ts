/** Deletes what a store has kept for longer than its tenant's retention. */

import type { Retention } from "../api/tenants.ts";
import { DAY } from "../base/time.ts";
import { deleteResults, evictResults, resultIds } from "./calls/queue-writes.ts";
import { count, idPrefixAt } from "./calls/rows.ts";
import type { Write } from "./database/database.ts";
import type { ResultRow } from "./database/tables.ts";
import type { Limits } from "./limits.ts";
import { deleteOldestLogs, evictLogs } from "./logs.ts";
import { compactUsage } from "./usage.ts";

const ROWS_PER_WRITE = 500;

/** The highest `maxAge` of a Function. */
const MAX_AGE_MS = 7 * DAY;

type Writer = <T>(work: (tx: Write) => Promise<T>) => Promise<T>;

/** It uses many small transactions, so that the store's calls go on meanwhile. */
export async function expire(
  write: Writer,
  retention: Retention,
  limits: Limits,
  now: number,
): Promise<void> {
  const ago = (ms: number) => Math.max(now - ms, 0);
  const steps: ((tx: Write) => Promise<number>)[] = [
    (tx) => expireResults(tx, "succeeded", ago(retention.results)),
    (tx) => expireResults(tx, "cancelled", ago(retention.results)),
    (tx) => expireResults(tx, "failed", ago(retention.deadLetters)),
    (tx) => deleteUndeliverable(tx, ago(MAX_AGE_MS + retention.deadLetters)),
    (tx) => deleteOldestLogs(tx, ago(retention.logs), ROWS_PER_WRITE),
  ];
  for (const step of steps) while ((await write(step)) > 0);
  await write(async (tx) => {
    await evictResults(tx, limits.resultBytes);
    await evictLogs(tx, limits.logBytes);
    await compactUsage(tx, now);
  });
}

function expireResults(tx: Write, state: ResultRow["state"], before: number): Promise<number> {
  const expired = resultIds(tx, state)
    .where("finished_at", "<", before)
    // Only a cancelled call can finish before it is due. For the others, the index rules out most rows.
    .where("id", "<", state === "cancelled" ? "g" : idPrefixAt(before));
  return deleteResults(tx, expired.limit(ROWS_PER_WRITE));
}

/** The calls of a tenant that is suspended or gone are never claimed, so they do not become dead letters. */
async function deleteUndeliverable({ db, store, totals }: Write, before: number): Promise<number> {
  const expired = db
    .selectFrom("queue")
    .select("id")
    .where("store", "=", store)
    .where("id", "<", idPrefixAt(before))
    .where("due_at", "<", before)
    .limit(ROWS_PER_WRITE);
  const deleted = await db
    .deleteFrom("queue")
    .where("store", "=", store)
    .where("id", "in", expired)
    .returning("bytes")
    .execute();
  count(totals, deleted, -1);
  return deleted.length;
}
