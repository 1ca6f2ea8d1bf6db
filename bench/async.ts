/** Measures async calls beside synchronous calls and bare group commits, when idle and beside a large backlog. */

import { join } from "node:path";
import Sqlite from "libsql";
import { MIB } from "../src/base/streams.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../src/base/time.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { range } from "../test/support/load.ts";
import { metricsOf } from "../test/support/observe.ts";
import { saturate } from "./node/loads.ts";
import { median, percentile, rounded, spread, timed, type Benchmark, type Row } from "./report.ts";
import { requireSuccess, TENANT, withCluster } from "./setup.ts";

const SCALE = Number(process.env.BENCH_SCALE ?? 1);
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);
const BUSY = "busy";
const ASYNC = ["X-Fission-Invoke-Mode: async"];
const IN_ONE_POD = { spec: { requestsPerPod: 1000, concurrency: 1, idletimeout: 3600 } };

/** It responds with the time at which it started. */
const CLOCK =
  "export default { fetch: () => new Response(String(performance.timeOrigin + performance.now())) };";
const SLOW =
  "export default { fetch: () => new Promise((resolve) => setTimeout(resolve, 1000, new Response())) };";

/** Returns how many rows a second SQLite commits in groups of 64, with nothing else to do. */
function bareCommitRate(dir: string): number {
  const db = new Sqlite(join(dir, "bare.db"));
  db.exec(
    "pragma journal_mode = wal; pragma synchronous = full; create table if not exists calls (request text)",
  );
  const insert = db.prepare(`insert into calls values ${Array<string>(64).fill("(?)").join()}`);
  const [rows, startedAt] = [Array<string>(64).fill("x".repeat(400)), performance.now()];
  let count = 0;
  for (; performance.now() < startedAt + SECOND; count += rows.length) insert.run(rows);
  db.close();
  return (count * SECOND) / (performance.now() - startedAt);
}

class AsyncBench {
  readonly #cluster: TestCluster;
  readonly #samples = new Map<string, number[]>();

  constructor(cluster: TestCluster) {
    this.#cluster = cluster;
  }

  get rows(): Row[] {
    return [...this.#samples].map(([measure, values]) => ({
      measure,
      median: rounded(median(values)),
      range: spread(values),
    }));
  }

  add(measure: string, value: number): void {
    this.#samples.set(measure, [...(this.#samples.get(measure) ?? []), value]);
  }

  url(path: string): string {
    return `${this.#cluster.access.router ?? ""}${path}`;
  }

  async metric(series: string): Promise<number> {
    return (await metricsOf(this.#cluster, "statestore")).get(series) ?? 0;
  }

  backlogOf(tenant: string): Promise<number> {
    return this.metric(`cladding_async_backlog{tenant="${tenant}"}`);
  }

  /** The delivered rate counts from the first request until the last call has finished. */
  async rates(path: string): Promise<Record<string, number>> {
    const synchronous = (await saturate(this.url(path))).perSecond;
    const succeeded = () => this.metric('cladding_async_attempts_total{outcome="succeeded"}');
    const before = await succeeded();
    let accepted = 0;
    const ms = await timed(async () => {
      accepted = (await saturate(this.url(path), [], ASYNC)).perSecond;
      if (
        !(await poll(async () => (await this.backlogOf(TENANT)) === 0, {
          timeoutMs: 2 * MINUTE,
          everyMs: 200,
        }))
      )
        throw new Error("the backlog did not empty");
    });
    const delivered = (((await succeeded()) - before) * SECOND) / ms;
    return {
      "synchronous calls/s": synchronous,
      "accepted calls/s, while others are delivered": accepted,
      "delivered calls/s": delivered,
      "delivered / synchronous": delivered / synchronous,
    };
  }

  /** The function can start before the 202 has arrived, so the time from the request is reported too. */
  async startTimes(path: string, situation: string): Promise<void> {
    const now = () => performance.timeOrigin + performance.now();
    const times = [];
    for (const _ of range(0, 100)) {
      const sentAt = now();
      const accepted = await this.#cluster.call(path, { headers: { "x-fission-invoke-mode": "async" } });
      const acceptedAt = now();
      requireSuccess(accepted);
      await sleepOrAbort(30);
      const read = async () =>
        (
          JSON.parse((await this.#cluster.call(accepted.headers.location ?? "")).text) as {
            response?: { body: string };
          }
        ).response;
      const startedAt = Number((await poll(read, { timeoutMs: MINUTE }))?.body);
      times.push({ request: startedAt - sentAt, "202": startedAt - acceptedAt });
    }
    for (const from of ["202", "request"] as const)
      for (const share of [0.5, 0.99])
        this.add(
          `ms from the ${from} to the start, ${situation}, p${share * 100}`,
          percentile(
            times.map((each) => each[from]),
            share,
          ),
        );
  }

  /** Queues calls for the busy tenant until it has `count`, and returns the rate of the last three seconds. */
  async fill(path: string, count: number): Promise<number> {
    let rate;
    do rate = (await saturate(this.url(path), [], ASYNC)).perSecond;
    while ((await this.backlogOf(BUSY)) < count);
    return rate;
  }
}

export const asyncCalls: Benchmark = {
  summary: "async calls beside synchronous ones, and beside another tenant's backlog of up to 1,000,000",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      await cluster.tenant(BUSY, {}, { budget: { queuedCalls: 0, storeBytes: "0" } });
      const [quick, slow] = await Promise.all(
        [
          [TENANT, CLOCK],
          [BUSY, SLOW],
        ].map(async ([tenant = "", code = ""]) => {
          await cluster.environment(tenant, "built-in", { runtime: { name: "node" } });
          const path = await cluster.deploy(tenant, "f", code, { env: "built-in", ...IN_ONE_POD });
          await cluster.waitForResponse(path, 200);
          return path;
        }),
      );
      if (!quick || !slow) throw new Error("a function was not deployed");
      const bench = new AsyncBench(cluster);
      await bench.rates(quick);
      for (const _ of range(0, ROUNDS)) {
        for (const [measure, value] of Object.entries(await bench.rates(quick))) bench.add(measure, value);
        bench.add("bare rows/s, in commits of 64", bareCommitRate(dir));
      }
      await bench.startTimes(quick, "idle");
      for (const count of [100_000 * SCALE, 1_000_000 * SCALE]) {
        bench.add(`accepted calls/s at ${count} queued`, await bench.fill(slow, count));
        await bench.startTimes(quick, `beside ${count}`);
        bench.add(
          `MiB of the store at ${count} queued`,
          (await bench.metric("process_resident_memory_bytes")) / MIB,
        );
      }
      return bench.rows;
    }),
};
