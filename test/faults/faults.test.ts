/**
 * Injects every fault once, in a seeded order, while a workload runs. With SOAK_MINUTES, it repeats them for
 * that long.
 */

import { randomUUID } from "node:crypto";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { stateOf } from "../../src/api/function-pods.ts";
import { FissionTenants } from "../../src/api/kinds.ts";
import { COMPONENTS } from "../../src/api/names.ts";
import { MIB } from "../../src/base/streams.ts";
import { MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { heapOf, metricsOf } from "../support/observe.ts";
import { SECRET_MARK } from "../support/secrets.ts";
import { seededRandom } from "./random.ts";
import { faultsFor, type Fault } from "./faults.ts";
import { startHarness, type Harness } from "./harness.ts";
import { PACKED_TENANT, TENANTS, Workload } from "./workload.ts";
import { withWorkers } from "../../src/api/workers.ts";

const soakMs = Number(process.env.SOAK_MINUTES ?? 0) * MINUTE;
const seed = process.env.FAULT_SEED ?? (soakMs ? randomUUID().slice(0, 8) : "quick");
const [orderRandom, timingRandom] = [seededRandom(seed), seededRandom(`${seed} luck`)];

/** In a soak run, some faults last longer than a Lease. */
const MAX_FAULT_MS = (soakMs ? 20 : 4) * SECOND;

let harness: Harness;
let workload: Workload;
let initialContainers: string[];
/** The logs are kept if this is true. It starts as true, to cover a failure during setup. */
let hasFailed = true;
const injected: Fault[] = [];
const heaps: number[][] = [];

async function injectFaults(faults: Fault[], forMs: number): Promise<void> {
  const end = performance.now() + forMs;
  for (let round = 0; round === 0 || performance.now() < end; round++) {
    for (const fault of orderRandom.shuffled(faults)) {
      const [ms, pauseMs] = [
        orderRandom.between(SECOND, MAX_FAULT_MS),
        orderRandom.between(0, MAX_FAULT_MS / 2),
      ];
      if (round > 0 && performance.now() > end) return;
      if (soakMs) console.log(`${new Date().toISOString()} ${fault.name}`);
      injected.push(fault);
      await fault.run({ harness, workload, random: timingRandom, ms });
      await sleepOrAbort(pauseMs);
    }
  }
}

/**
 * Records each component's heap size. It stops the workload first, so that work in progress is not counted.
 */
async function measureHeaps(): Promise<void> {
  await workload.stop();
  heaps.push(
    await Promise.all(COMPONENTS.map(async (name) => heapOf(await metricsOf(harness.cluster, name)))),
  );
}

async function servingContainers(): Promise<string[]> {
  return (
    await Promise.all(TENANTS.map((each) => harness.cluster.podAndContainerIds(each, "functionName=warm")))
  ).flat();
}

async function workUnderFaults(): Promise<void> {
  const faults = faultsFor(harness);
  if (!harness.disk) console.warn("Skipped the full disk, which needs bubblewrap.");
  workload.start();
  // Killing a process hides its memory leaks, so the later phases have no kills.
  const [kills, others] = [faults.filter((each) => each.kills), faults.filter((each) => !each.kills)];
  await injectFaults(soakMs ? faults : kills, soakMs / 3);
  if (soakMs) await injectFaults(others, soakMs / 6);
  await measureHeaps();
  workload.start();
  await injectFaults(others, soakMs / 2);
  await measureHeaps();
  console.log({ faults: injected.length, ...workload.done });
}

// The faults run in a hook, so that each test below checks the same run even when it is run alone.
beforeAll(
  async () => {
    console.log(`FAULT_SEED=${seed}`);
    harness = await startHarness();
    workload = new Workload(harness);
    await workload.prepare();
    initialContainers = await servingContainers();
    await workUnderFaults();
    hasFailed = false;
  },
  soakMs + 30 * MINUTE,
);
afterEach(({ task }) => void (hasFailed ||= task.result?.state === "fail"));
afterAll(async () => {
  await workload.stop();
  await harness.stop(hasFailed);
});

test("the workload continues after each fault", () => {
  expect(workload.errors).toEqual([]);
  for (const count of Object.values(workload.done)) expect(count).toBeGreaterThan(0);
});

test("no request was served by the wrong function", () => {
  expect(workload.done.warmCalls).toBeGreaterThan(0);
  expect(workload.wrongResponses).toEqual([]);
});

test("no warm request failed while the router ran, and no serving pod was restarted", async () => {
  expect(workload.failedWarmCalls.slice(0, 10)).toEqual([]);
  expect(await servingContainers()).toEqual(initialContainers);
});

test("no acknowledged archive is lost", async () => {
  await workload.checkArchives();
  expect(workload.done.archives).toBeGreaterThan(0);
  expect(workload.lostArchives).toEqual([]);
});

test("no pod has leaked", async () => {
  await eventually(async () => {
    for (const tenant of TENANTS) {
      const pods = await harness.cluster.pods(tenant, "executorType!=builder");
      const left = withWorkers(pods).map(
        (pod) => `${stateOf(pod)} ${pod.metadata.labels?.functionName ?? "pod"}`,
      );
      expect(left.sort()).toEqual(
        tenant === PACKED_TENANT
          ? ["serving pod", "serving ticks", "serving warm"]
          : ["serving warm", "warm pod"],
      );
    }
    expect(await harness.cluster.pods("blue", "executorType=builder")).toHaveLength(1);
  });
});

test("no component exited unless it was killed", async () => {
  for (const { metadata, status } of await harness.cluster.pods("cladding")) {
    const kills = injected.filter((fault) => fault.kills === metadata.labels?.svc);
    expect(status?.containerStatuses?.[0]?.restartCount, metadata.name).toBe(kills.length);
  }
});

test("every tenant is ready, and the components stop writing to the API server", async () => {
  for (const tenant of TENANTS)
    await harness.cluster.waitForReason(FissionTenants, clusterRef(tenant), "Onboarded");
  await eventually(async () => {
    harness.api.writes.length = 0;
    await sleepOrAbort(5 * SECOND);
    expect(harness.api.writes).toEqual([]);
  });
});

test("no Secret has reached a log", () => {
  const encoded = Buffer.from(SECRET_MARK).toString("base64").slice(0, 8);
  for (const name of COMPONENTS)
    expect(harness.logOf(name)).not.toMatch(new RegExp(`${SECRET_MARK}|${encoded}`));
});

test("no component's heap has grown", () => {
  const [before = [], after = []] = heaps;
  const inMib = (bytes = NaN) => Number((bytes / MIB).toFixed(2));
  const rows = COMPONENTS.map((name, i) => ({ name, before: inMib(before[i]), after: inMib(after[i]) }));
  console.table(rows);
  for (const row of rows) expect(row.after - row.before, row.name).toBeLessThan(2);
});
