/** Measures a tenant's async calls, and the state store, while another tenant's backlog grows to 1,000,000 calls. */

import { MIB } from "../src/base/streams.ts";
import { MINUTE, poll, sleepOrAbort } from "../src/base/time.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { range } from "../test/support/load.ts";
import { metricsOf } from "../test/support/observe.ts";
import { saturate } from "./node/loads.ts";
import { median, percentile, rounded, type Benchmark } from "./report.ts";
import { requireSuccess, TENANT, withCluster } from "./setup.ts";

const SCALE = Number(process.env.BENCH_SCALE ?? 1);
const BUSY = "busy";

/** It responds with the time at which it started. */
const CLOCK =
  "export default { fetch: () => new Response(String(performance.timeOrigin + performance.now())) };";
const SLOW =
  "export default { fetch: () => new Promise((resolve) => setTimeout(resolve, 1000, new Response())) };";

async function deployInOnePod(cluster: TestCluster, tenant: string, code: string): Promise<string> {
  await cluster.environment(tenant, "built-in", { runtime: { name: "node" } });
  const spec = { requestsPerPod: 1000, concurrency: 1, idletimeout: 3600 };
  const path = await cluster.deploy(tenant, "f", code, { env: "built-in", spec });
  await cluster.waitForResponse(path, 200);
  return path;
}

/** Returns the times from a request to the start of the function, for 200 calls in a row. */
async function startTimes(cluster: TestCluster, path: string): Promise<number[]> {
  const times = [];
  for (const _ of range(0, 200)) {
    const sentAt = performance.timeOrigin + performance.now();
    const accepted = await cluster.call(path, { headers: { "x-fission-invoke-mode": "async" } });
    requireSuccess(accepted);
    await sleepOrAbort(30);
    const read = async () => {
      const { text } = await cluster.call(accepted.headers.location ?? "");
      return (JSON.parse(text) as { response?: { body: string } }).response;
    };
    times.push(Number((await poll(read, { timeoutMs: MINUTE }))?.body) - sentAt);
  }
  return times;
}

export const backlog: Benchmark = {
  summary: "a tenant's async calls beside another tenant's backlog of up to 1,000,000",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      await cluster.tenant(BUSY, {}, { budget: { queuedCalls: 0, storeBytes: "0" } });
      const quick = await deployInOnePod(cluster, TENANT, CLOCK);
      const slow = (cluster.access.router ?? "") + (await deployInOnePod(cluster, BUSY, SLOW));
      const metric = async (series: string) => (await metricsOf(cluster, "statestore")).get(series) ?? 0;
      const queued = () => metric(`cladding_async_backlog{tenant="${BUSY}"}`);

      await startTimes(cluster, quick);
      const rows = [];
      for (const size of [0, 100_000 * SCALE, 1_000_000 * SCALE]) {
        const rates = [];
        while ((await queued()) < size)
          rates.push((await saturate(slow, [], ["X-Fission-Invoke-Mode: async"])).perSecond);
        const times = await startTimes(cluster, quick);
        rows.push({
          queued: await queued(),
          "accepted calls/s": size ? rounded(median(rates.slice(-3))) : "",
          "start p50 ms": rounded(median(times)),
          "start p95 ms": rounded(percentile(times, 0.95)),
          "resident MiB": rounded((await metric("process_resident_memory_bytes")) / MIB),
        });
      }
      return rows;
    }),
};
