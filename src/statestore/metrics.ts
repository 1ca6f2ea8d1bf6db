/** The state store's metrics. With PostgreSQL, every replica reports the gauges of all stores. */

import { parseStoreName } from "../api/store-protocol.ts";
import type { Metrics } from "../base/metrics.ts";
import { periodic } from "../base/periodic.ts";
import { SECOND } from "../base/time.ts";
import type { Context } from "../component/context.ts";
import { dueTimeOf } from "./calls/rows.ts";
import type { StoreRow } from "./database/tables.ts";
import type { Stores } from "./stores.ts";

export function registerStoreMetrics(
  { metrics, log, signal }: Pick<Context, "metrics" | "log" | "signal">,
  stores: Stores,
): void {
  const served = () => [...stores.totals.values()].filter(({ store }) => stores.tenantOf(store));
  const gauge = (name: string, help: string, read: (row: StoreRow) => number) =>
    metrics.gauge(
      name,
      help,
      () => served().map((row) => [{ tenant: parseStoreName(row.store).namespace }, read(row)]),
      ["tenant"],
    );

  let oldest = new Map<string, number>();
  void periodic({ name: "find-oldest-calls", intervalMs: 15 * SECOND, log, signal }, async () => {
    const found = new Map<string, number>();
    for (const { store } of served().filter(({ queued }) => queued > 0)) {
      const first = await stores.read(store, (db) =>
        db
          .selectFrom("queue")
          .select("id")
          .where("store", "=", store)
          .orderBy("id")
          .limit(1)
          .executeTakeFirst(),
      );
      if (first) found.set(store, dueTimeOf(first.id));
    }
    oldest = found;
  });

  gauge("cladding_async_backlog", "Async calls that wait or run.", ({ queued }) => queued);
  gauge(
    "cladding_async_dead_letters",
    "Async calls that have failed for good, and are still kept.",
    ({ dead }) => dead,
  );
  gauge(
    "cladding_async_oldest_call_age_seconds",
    "How long ago the oldest unfinished async call was first due.",
    ({ store, queued }) =>
      queued > 0 ? Math.max(Date.now() - (oldest.get(store) ?? Infinity), 0) / SECOND : 0,
  );
  gauge(
    "cladding_store_bytes",
    "The size of a tenant's async calls, results and logs.",
    (row) => row.call_bytes + row.result_bytes + row.log_bytes,
  );
  metrics.gauge("cladding_store_full", "1 while the state store's volume has no room for new data.", () =>
    Number(!stores.database.hasRoom()),
  );
  countOutcomes(metrics, stores);
}

function countOutcomes(metrics: Metrics, stores: Stores): void {
  const counts = { succeeded: 0, failed: 0, retried: 0 };
  stores.settled.add((ended) => {
    for (const { result } of ended)
      counts[!result ? "retried" : result.state === "failed" ? "failed" : "succeeded"]++;
  });
  metrics.counter(
    "cladding_async_attempts_total",
    "Attempts of async calls, by whether the call has succeeded, has failed for good, or is retried.",
    () => Object.entries(counts).map(([outcome, count]) => [{ outcome }, count]),
    ["outcome"],
  );
}
