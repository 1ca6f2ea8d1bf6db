/** Every fault once, in a seeded order. With SOAK_MINUTES, again and again for that long. */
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
import { dice } from "./random.ts";
import { faultsFor, type Fault } from "./faults.ts";
import { startStage, type Stage } from "./harness.ts";
import { TENANTS, Workload } from "./workload.ts";

const soakMs = Number(process.env.SOAK_MINUTES ?? 0) * MINUTE;
const seed = process.env.FAULT_SEED ?? (soakMs ? randomUUID().slice(0, 8) : "quick");
const [order, luck] = [dice(seed), dice(`${seed} luck`)];

/** In a soak, some faults outlast a Lease. */
const LONGEST_FAULT_MS = (soakMs ? 20 : 4) * SECOND;

let stage: Stage;
let workload: Workload;
let servingAtFirst: string[];
/** Keeps the logs. It starts as true, for a failure in the setup. */
let hasFailed = true;
const suffered: Fault[] = [];
const heaps: number[][] = [];

async function suffer(faults: Fault[], forMs: number): Promise<void> {
  const end = performance.now() + forMs;
  for (let round = 0; round === 0 || performance.now() < end; round++) {
    for (const fault of order.shuffled(faults)) {
      const [ms, pauseMs] = [order.between(SECOND, LONGEST_FAULT_MS), order.between(0, LONGEST_FAULT_MS / 2)];
      if (round > 0 && performance.now() > end) return;
      if (soakMs) console.log(`${new Date().toISOString()} ${fault.name}`);
      suffered.push(fault);
      await fault.run({ stage, workload, dice: luck, ms });
      await sleepOrAbort(pauseMs);
    }
  }
}

/** At rest, so that nothing under way is counted. */
async function weigh(): Promise<void> {
  await workload.stop();
  heaps.push(await Promise.all(COMPONENTS.map(async (name) => heapOf(await metricsOf(stage.cluster, name)))));
}

async function serving(): Promise<string[]> {
  return (
    await Promise.all(TENANTS.map((each) => stage.cluster.incarnations(each, "functionName=warm")))
  ).flat();
}

async function workUnderFaults(): Promise<void> {
  const faults = faultsFor(stage);
  if (!stage.disk) console.warn("Skipped the full disk, which takes bubblewrap.");
  workload.start();
  // A process that is killed forgets its leaks, so the later part has no kills.
  const [kills, others] = [faults.filter((each) => each.kills), faults.filter((each) => !each.kills)];
  await suffer(soakMs ? faults : kills, soakMs / 3);
  if (soakMs) await suffer(others, soakMs / 6);
  await weigh();
  workload.start();
  await suffer(others, soakMs / 2);
  await weigh();
  console.log({ faults: suffered.length, ...workload.done });
}

// In a hook, so that each test below judges the same work even when it is run alone.
beforeAll(
  async () => {
    console.log(`FAULT_SEED=${seed}`);
    stage = await startStage();
    workload = new Workload(stage);
    await workload.prepare();
    servingAtFirst = await serving();
    await workUnderFaults();
    hasFailed = false;
  },
  soakMs + 30 * MINUTE,
);
afterEach(({ task }) => void (hasFailed ||= task.result?.state === "fail"));
afterAll(async () => {
  await workload.stop();
  await stage.stop(hasFailed);
});

test("work goes on after each fault", () => {
  expect(workload.errors).toEqual([]);
  for (const count of Object.values(workload.done)) expect(count).toBeGreaterThan(0);
});

test("no call was answered by another function", () => {
  expect(workload.done.warmCalls).toBeGreaterThan(0);
  expect(workload.wrongAnswers).toEqual([]);
});

test("no warm call failed while the router ran, and no serving pod was restarted", async () => {
  expect(workload.failedWarmCalls.slice(0, 10)).toEqual([]);
  expect(await serving()).toEqual(servingAtFirst);
});

test("no acknowledged archive is lost", async () => {
  await workload.checkArchives();
  expect(workload.done.archives).toBeGreaterThan(0);
  expect(workload.lostArchives).toEqual([]);
});

test("no pod has leaked", async () => {
  await eventually(async () => {
    for (const tenant of TENANTS) {
      const pods = await stage.cluster.pods(tenant, "executorType!=builder");
      const left = pods.map((pod) => `${stateOf(pod)} ${pod.metadata.labels?.functionName ?? "pool"}`);
      expect(left.sort()).toEqual([
        ...(tenant === "green" ? ["serving ticks"] : []),
        "serving warm",
        "warm pool",
      ]);
    }
    expect(await stage.cluster.pods("blue", "executorType=builder")).toHaveLength(1);
  });
});

test("no component ended unless it was killed", async () => {
  for (const { metadata, status } of await stage.cluster.pods("cladding")) {
    const kills = suffered.filter((fault) => fault.kills === metadata.labels?.svc);
    expect(status?.containerStatuses?.[0]?.restartCount, metadata.name).toBe(kills.length);
  }
});

test("every tenant is ready, and the cluster comes to rest", async () => {
  for (const tenant of TENANTS) await stage.cluster.reason(FissionTenants, clusterRef(tenant), "Onboarded");
  await eventually(async () => {
    stage.api.writes.length = 0;
    await sleepOrAbort(5 * SECOND);
    expect(stage.api.writes).toEqual([]);
  });
});

test("no Secret has reached a log", () => {
  const encoded = Buffer.from(SECRET_MARK).toString("base64").slice(0, 8);
  for (const name of COMPONENTS)
    expect(stage.logOf(name)).not.toMatch(new RegExp(`${SECRET_MARK}|${encoded}`));
});

test("memory is flat", () => {
  const [before = [], after = []] = heaps;
  const inMib = (bytes = NaN) => Number((bytes / MIB).toFixed(2));
  const rows = COMPONENTS.map((name, i) => ({ name, before: inMib(before[i]), after: inMib(after[i]) }));
  console.table(rows);
  for (const row of rows) expect(row.after - row.before, row.name).toBeLessThan(2);
});
