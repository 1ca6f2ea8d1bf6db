/** Stores what each function has used in each hour, and sums it for reports. */

import { sql } from "kysely";
import { USAGE_AMOUNTS, type UsageAmounts, type UsageRow } from "../api/store-protocol.ts";
import type { RequestOf, UsageRecord } from "../api/store-requests.ts";
import { inGroupsOf } from "../base/data.ts";
import { DAY } from "../base/time.ts";
import type { Write } from "./database/database.ts";
import type { Queries } from "./database/tables.ts";

/** Until then, each source has rows of its own, and can send them again. After it, its records are ignored. */
const COMPACT_AFTER_MS = 8 * DAY;
const KEEP_MONTHS = 13;

/** The source of the one row that an hour has for each function after compaction. */
export const ALL_SOURCES = "*";

const sums = () => USAGE_AMOUNTS.map((name) => sql<number>`sum(${sql.ref(name)})`.as(name));

export async function recordUsage(tx: Write, records: UsageRecord[]): Promise<void> {
  await keepHighest(
    tx,
    records.filter(({ hour }) => hour >= tx.totals.compacted_until),
  );
}

/** Stores records. Where a source has a row for the hour and function already, each amount becomes the higher one. */
export async function keepHighest({ db, store }: Write, records: UsageRecord[]): Promise<void> {
  // One statement cannot update a row twice.
  const unique = new Map<string, UsageRecord>();
  for (const record of records) {
    const key = `${record.hour} ${record.function} ${record.source}`;
    const highest = USAGE_AMOUNTS.map((name) => [name, Math.max(record[name], unique.get(key)?.[name] ?? 0)]);
    unique.set(key, { ...record, ...(Object.fromEntries(highest) as UsageAmounts) });
  }
  const higher = USAGE_AMOUNTS.map((name) => {
    const [given, stored] = [sql.ref(`excluded.${name}`), sql.ref(`usage.${name}`)];
    return [name, sql`case when ${given} > ${stored} then ${given} else ${stored} end`] as const;
  });
  for (const group of inGroupsOf(500, [...unique.values()]))
    await db
      .insertInto("usage")
      .values(group.map((record) => ({ ...record, store })))
      .onConflict((conflict) =>
        conflict.columns(["store", "hour", "function", "source"]).doUpdateSet(Object.fromEntries(higher)),
      )
      .execute();
}

export async function readUsage(
  db: Queries,
  store: string,
  request: RequestOf<"readUsage">,
): Promise<Omit<UsageRow, "tenant">[]> {
  const groups = [
    ...(request.byHour ? (["hour"] as const) : []),
    ...(request.byFunction ? (["function"] as const) : []),
  ];
  return db
    .selectFrom("usage")
    .select([...groups, ...sums()])
    .where("store", "=", store)
    .where("hour", ">=", request.from)
    .where("hour", "<", request.to)
    .groupBy(["store", ...groups])
    .execute();
}

/** Merges the rows of each old hour and function into one, and deletes those of more than 13 whole months ago. */
export async function compactUsage(tx: Write, now: number): Promise<void> {
  const { db, store, totals } = tx;
  const until = Math.floor((now - COMPACT_AFTER_MS) / DAY) * DAY;
  if (until <= totals.compacted_until) return;
  const isOld = sql<boolean>`store = ${store} and hour >= ${totals.compacted_until} and hour < ${until}`;
  const merged = await db
    .selectFrom("usage")
    .select(["hour", "function", ...sums()])
    .where(isOld)
    .groupBy(["hour", "function"])
    .execute();
  await db.deleteFrom("usage").where(isOld).execute();
  await keepHighest(
    tx,
    merged.map((row) => ({ ...row, source: ALL_SOURCES })),
  );
  totals.compacted_until = until;

  const today = new Date(now);
  const keptFrom = Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - KEEP_MONTHS);
  await db.deleteFrom("usage").where("store", "=", store).where("hour", "<", keptFrom).execute();
}
