/** Tests that a tenant's budgets and quotas are enforced, and that they protect other tenants. */

import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { connect } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { Environments, FissionTenants, Functions } from "../../src/api/kinds.ts";
import type { Amounts } from "../../src/api/tenants.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { httpClient } from "../../src/base/http-client.ts";
import { Deployments, LimitRanges, ResourceQuotas } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { metricsOf } from "../support/observe.ts";

const { kube } = cluster;
const namespace = "frugal";
const path = "/frugal/slow";

async function status() {
  const tenant = JSON.parse(await cluster.clad(`tenant status -n ${namespace} -o json`)) as {
    status: { budget: Amounts; usage: Amounts };
  };
  return tenant.status;
}
const waitForUsage = (usage: Amounts) =>
  eventually(async () => expect((await status()).usage).toMatchObject(usage));

async function setBudget(budget: object) {
  await kube.patch(FissionTenants, clusterRef(namespace), { spec: { budget: null } });
  await cluster.changeTenant(namespace, { budget });
}

async function expectOverBudget(target: string, budget: string) {
  const { headers, text } = await cluster.waitForResponse(target, 429);
  expect([headers["retry-after"], JSON.parse(text)]).toMatchObject([
    "1",
    { reason: "budget_exceeded", budget },
  ]);
}

/** Sends requests and keeps them open. Returns the function that aborts them. */
function keepOpen(targets: string[]) {
  const controller = linkedAbortController();
  for (const target of targets)
    httpClient(summary.router)({ target, signal: controller.signal }).catch(() => undefined);
  return () => controller.abort();
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2 });
  await cluster.deploy(namespace, "slow", SLEEPER, { spec: { requestsPerPod: 100 } });
});

test("concurrent requests over the budget are rejected, and a request stops counting when its client disconnects", async () => {
  await cluster.clad(`tenant enable -n ${namespace} --concurrent-requests 3`);
  // The requests are pipelined, so the responses of the last two are never attached to the socket.
  const socket = connect(Number(new URL(summary.router).port), "127.0.0.1");
  socket.write(`GET ${path}?ms=600000 HTTP/1.1\r\nHost: x\r\n\r\n`.repeat(3));
  await waitForUsage({ concurrentRequests: 3 });
  await expectOverBudget(path, "concurrentRequests");
  expect((await cluster.call("/team-a/hello")).status).toBe(200);
  expect(await cluster.clad(`tenant status -n ${namespace}`)).toMatch(
    /concurrentRequests +3 +3 +on the busiest router/,
  );
  expect(
    (await metricsOf(cluster, "router")).get(
      'cladding_requests_over_budget_total{tenant="frugal",budget="concurrentRequests"}',
    ),
  ).toBe(1);

  socket.destroy();
  await waitForUsage({ concurrentRequests: 0 });
  expect((await cluster.call(path)).status).toBe(200);
});

test("requests over the rate are rejected, and later ones succeed", async () => {
  await setBudget({ requestsPerSecond: 1 });
  await expectOverBudget(path, "requestsPerSecond");
  await cluster.waitForResponse(path, 200);
});

test("function pods are limited by the budget, can be updated at the limit, and are removed when it is lowered", async () => {
  await setBudget({ functionPods: 2 });
  const single = await cluster.deploy(namespace, "single", SLEEPER);
  const third = await cluster.deploy(namespace, "third", functionReturning("third"));
  const abortRequests = keepOpen([`${single}?ms=600000`]);
  await waitForUsage({ functionPods: 2, concurrentRequests: 1 });
  await expectOverBudget(third, "functionPods");
  await expectOverBudget(single, "functionPods");
  abortRequests();

  const before = (await cluster.call(path)).text;
  await kube.patch(
    Functions,
    { namespace, name: "slow" },
    { spec: { package: { packageref: { name: "third" } } } },
  );
  await cluster.waitForResponse(path, "third");
  await eventually(async () =>
    expect((await cluster.pods(namespace)).map(({ metadata }) => metadata.name)).not.toContain(before),
  );
  expect(await cluster.servingPods(namespace, "single")).toHaveLength(1);

  await cluster.changeTenant(namespace, { budget: { functionPods: 1 } });
  await waitForUsage({ functionPods: 1 });
  await cluster.warmPods(namespace, "node", 1);
});

test("Deployments that are created at once share the budget, and one scales up when another is deleted", async () => {
  const [crowd, names] = ["crowd", ["a", "b", "c", "d"]];
  await cluster.tenant(crowd, {}, { budget: { functionPods: 5 } });
  // The pods are never scheduled, because only the replica counts matter.
  const podspec = { ...wordServer("node:22"), schedulerName: "none" };
  const spec = { environment: {}, package: {}, podspec, ...runBy("container", { MinScale: 2, MaxScale: 2 }) };
  const totals: number[] = [];
  const replicas = async () => {
    const { items } = await kube.list(Deployments, { namespace: crowd });
    const each = items.map(({ spec }) => spec!.replicas!).sort();
    totals.push(each.reduce((sum, count) => sum + count, 0));
    return { items, each };
  };
  await Promise.all(
    names.map((name) => kube.create(Functions, { metadata: { namespace: crowd, name }, spec })),
  );
  await eventually(async () => expect((await replicas()).each).toEqual([0, 1, 2, 2]));

  const full = (await replicas()).items.find(({ spec }) => spec!.replicas === 2)!;
  await kube.delete(Functions, { namespace: crowd, name: full.metadata.labels!.functionName! });
  await eventually(async () => expect((await replicas()).each).toEqual([1, 2, 2]));
  expect(Math.max(...totals)).toBe(5);
  await cluster.dropTenant(crowd);
});

test("an upload over the archive budget is rejected, and succeeds after an archive has been deleted", async () => {
  await setBudget({ archiveBytes: "500Ki" });
  const code = files.file(
    "large.js",
    `${functionReturning("large")} // ${randomBytes(150_000).toString("hex")}`,
  );
  const create = (name: string) =>
    cluster.tryClad(`fn create -n ${namespace} --name ${name} --env node --nowait --code`, code);
  expect((await create("first")).status).toBe(0);
  expect((await create("second")).stderr).toMatch(/429.*archiveBytes/);
  expect(await status()).toMatchObject({
    budget: { archiveBytes: 512_000 },
    usage: { archiveBytes: statSync(code).size },
  });

  const [{ id = "" } = {}] = JSON.parse(await cluster.clad(`archive list -n ${namespace} -o json`)) as {
    id?: string;
  }[];
  expect((await cluster.tryClad(`archive delete -n ${namespace} --id ${id}`)).stderr).toContain(
    "uses this archive",
  );
  await cluster.clad(`archive delete -n ${namespace} --id ${id} --force`);
  expect((await create("second")).status).toBe(0);
});

test("a ResourceQuota and a LimitRange follow the tenant's spec", async () => {
  const ref = { namespace, name: "cladding-budget" };
  const limitRange = { limits: [{ type: "Container", default: { cpu: "1000m" } }] };
  await cluster.changeTenant(namespace, { resourceQuota: { hard: { pods: 0, services: 1 } }, limitRange });
  expect((await kube.get(LimitRanges, ref))?.spec?.limits[0]?.default).toEqual({ cpu: "1" });
  await cluster.environment(namespace, "capped");
  expect(await cluster.waitForReason(Environments, { namespace, name: "capped" }, "PodsRefused")).toContain(
    "cladding-budget",
  );
  await kube.delete(Environments, { namespace, name: "capped" });

  await cluster.changeTenant(namespace, { resourceQuota: { hard: { pods: null } }, limitRange: null });
  expect([(await kube.get(ResourceQuotas, ref))?.spec?.hard, await kube.get(LimitRanges, ref)]).toEqual([
    { services: "1" },
    undefined,
  ]);
  expect(
    await cluster.changeTenant(
      namespace,
      { resourceQuota: { hard: { pods: "many" } } },
      "ProvisioningFailed",
    ),
  ).toContain("quantit");
  await cluster.changeTenant(namespace, { resourceQuota: null });
  expect(await kube.get(ResourceQuotas, ref)).toBeUndefined();
});

test("many cold starts that hang in one tenant do not block another tenant's cold start", async () => {
  await cluster.tenant("flood");
  await cluster.environment("flood", "node", { poolsize: 2 });
  await cluster.changeTenant("flood", { budget: { functionPods: 4 } });
  const endless = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);";
  const paths = await Promise.all(
    Array.from({ length: 20 }, (_, i) => cluster.deploy("flood", `f${i}`, endless)),
  );
  const abortRequests = keepOpen(paths.flatMap((each) => Array<string>(25).fill(each)));
  const stuck = async () =>
    (await cluster.pods("flood", "functionName")).map(({ metadata }) => metadata.name);
  const before = await eventually(async () => {
    expect(await stuck()).toHaveLength(4);
    return stuck();
  });

  await setBudget({});
  expect((await cluster.call(await cluster.deploy(namespace, "calm", functionReturning("calm")))).text).toBe(
    "calm",
  );
  expect(await stuck()).toEqual(before);
  abortRequests();
  await cluster.kubectl("delete pods -n flood -l functionName --grace-period 1 --wait=false");
  await cluster.dropTenant("flood");
});
