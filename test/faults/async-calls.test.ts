/** Sends 10,000 async calls while components are killed, the disk fills up and PostgreSQL crashes. */

import { once } from "node:events";
import { rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import type { Invocation } from "../../src/api/invocations.ts";
import { COMPONENTS } from "../../src/api/names.ts";
import type { StoreSummary } from "../../src/api/store-protocol.ts";
import { MIB } from "../../src/base/streams.ts";
import { MINUTE, sleepOrAbort } from "../../src/base/time.ts";
import { eventually } from "../support/eventually.ts";
import { range } from "../support/load.ts";
import { POSTGRES_BIN_DIR, startPostgres } from "../support/postgres.ts";
import { killComponent } from "./faults.ts";
import { startHarness } from "./harness.ts";
import { seededRandom } from "./random.ts";

const CALLS = 10_000;
const TENANTS = ["red", "green"];
const random = seededRandom(process.env.FAULT_SEED ?? "quick");

test(
  "each accepted call is delivered at least once, or is a dead letter",
  { timeout: 20 * MINUTE },
  async () => {
    const harness = await startHarness("statestore");
    const { cluster, disk } = harness;
    onTestFinished(({ task }) => harness.stop(task.result?.state === "fail"));
    const deliveries = new Map<string, number>();
    const server = createServer(({ url = "" }, response) => {
      deliveries.set(url.slice(1), (deliveries.get(url.slice(1)) ?? 0) + 1);
      response.end();
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close().closeAllConnections());
    const code = `module.exports = ({ request: { headers } }) => new Promise((resolve, reject) =>
    require("http").get("http://127.0.0.1:${(server.address() as AddressInfo).port}/" + headers["x-fission-invocation-id"],
      (response) => response.resume().on("end", () => resolve({ status: 200, body: "" }))).on("error", reject));`;
    for (const tenant of TENANTS) {
      await cluster.tenant(tenant);
      await cluster.environment(tenant);
      await cluster.deploy(tenant, "job", code, { spec: { requestsPerPod: 100, concurrency: 1 } });
    }

    const accepted: string[] = [];
    const call = (tenant: string) =>
      cluster.call(`/${tenant}/job`, { headers: { "x-fission-invoke-mode": "async" } });
    /** Injects the fault while `count` more calls are being accepted. */
    const under = async (count: number, fault: () => Promise<unknown>) => {
      const [start, end] = [accepted.length, accepted.length + count];
      const sender = async (i: number) => {
        while (accepted.length < end) {
          const response = await call(TENANTS[i % TENANTS.length]!).catch(() => undefined);
          if (response?.status === 202) accepted.push(String(response.headers["x-fission-invocation-id"]));
          else await sleepOrAbort(200);
        }
      };
      const inject = async () => {
        while (accepted.length < start + count / 4) await sleepOrAbort(1);
        await fault();
      };
      await Promise.all([...range(0, 16).map(sender), inject()]);
    };
    const unfinished = async () =>
      (JSON.parse(await cluster.clad("store list -o json")) as StoreSummary[]).filter(
        ({ queued }) => queued > 0,
      );
    const kill = (component: (typeof COMPONENTS)[number]) => () => killComponent(harness, component);
    const fillDisk = async () => {
      const filler = join(disk!, "ballast");
      await expect(writeFile(filler, Buffer.alloc(64 * MIB))).rejects.toMatchObject({ code: "ENOSPC" });
      await eventually(async () =>
        expect(await call("red")).toMatchObject({ status: 503, headers: { "retry-after": "5" } }),
      );
      await killComponent(harness, "statestore", () => rm(filler));
    };
    const faults = random.shuffled([
      ...[...COMPONENTS, "statestore" as const].map(kill),
      ...(disk ? [fillDisk] : []),
    ]);
    if (!disk) console.warn("Skipped the full disk, which needs bubblewrap.");
    const share = Math.ceil(CALLS / (faults.length + (POSTGRES_BIN_DIR ? 3 : 0)));
    for (const fault of faults) await under(share, fault);

    if (POSTGRES_BIN_DIR) {
      const postgres = await startPostgres();
      onTestFinished(() => postgres.stop());
      const file = join(harness.summary.dir, "store.jsonl");
      await cluster.clad(`store export -f ${file}`);
      await cluster.restart(["statestore"], { CLADDING_STATESTORE_DSN: await postgres.newDatabase() });
      await cluster.clad(`store import -f ${file}`);
      for (const fault of [() => postgres.crash().then(postgres.start), kill("statestore"), kill("router")])
        await under(share, fault);
    } else console.warn("Skipped PostgreSQL, since POSTGRES_BIN_DIR is not set.");

    await eventually(async () => expect(await unfinished()).toEqual([]));
    const lists = await Promise.all(
      TENANTS.map((tenant) => cluster.clad(`fn dlq list -n ${tenant} --limit ${CALLS} -o json`)),
    );
    const dead = new Set(lists.flatMap((list) => (JSON.parse(list) as Invocation[]).map(({ id }) => id)));
    const duplicates = [...deliveries.values()].filter((count) => count > 1).length;
    console.log({
      accepted: accepted.length,
      delivered: deliveries.size,
      duplicates,
      deadLetters: dead.size,
    });
    expect(accepted.length).toBeGreaterThanOrEqual(CALLS);
    expect(accepted.filter((id) => !deliveries.has(id) && !dead.has(id))).toEqual([]);
  },
);
