/** Tests CanaryConfigs on a cluster, with real traffic through the router. */

import { beforeAll, expect, test } from "vitest";
import { CanaryConfigs, HttpTriggers } from "../../src/api/kinds.ts";
import { findRunning } from "../../src/local/state.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { processTreeOf } from "../support/processes.ts";
import { withoutTriggers } from "../support/recorder.ts";

const { kube } = cluster;
const namespace = "canaries";
const clad = (line: string) => cluster.clad(`-n ${namespace} ${line}`);
const weightsOf = async (name: string) =>
  (await kube.get(HttpTriggers, { namespace, name }))!.spec.functionref.functionweights;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "old", functionReturning("old"));
  await cluster.deploy(namespace, "good", functionReturning("good"));
  await cluster.deploy(namespace, "bad", 'module.exports = async () => ({ status: 400, body: "bad" });');
});

async function rollOut(name: string, fn: string) {
  await clad(
    `route create --name ${name} --url /canaries/r/${name} --function old --weight 100 --function ${fn} --weight 0`,
  );
  await clad(
    `canary create --name ${name} --httptrigger ${name} --oldfn old --newfn ${fn} --step 40 --interval 1s`,
  );
  return { ref: { namespace, name }, path: `/canaries/r/${name}` };
}

test("a rollout waits without traffic, and finishes with traffic and no failed request", async () => {
  const { ref, path } = await rollOut("up", "good");
  // Calls through another route do not count.
  await cluster.waitForResponse("/canaries/good", "good");
  await eventually(async () =>
    expect(await cluster.waitForReason(CanaryConfigs, ref, "InProgress")).toContain("Waiting for traffic"),
  );
  expect(await weightsOf("up")).toEqual({ old: 60, good: 40 });

  await cluster.restart(["triggers"]);
  const report = await underLoad(summary.router, path, () =>
    cluster.waitForReason(CanaryConfigs, ref, "Succeeded"),
  );
  expect(report.failures).toEqual([]);
  expect(await weightsOf("up")).toEqual({ old: 0, good: 100 });
  expect(await clad("canary list")).toMatch(/up +up +old +good +40% every 1s +10% +succeeded +True/);
});

test("a function that fails is rolled back, stays so through a restore, and is tried again when asked", async () => {
  const { ref, path } = await rollOut("down", "bad");
  await underLoad(summary.router, path, () => cluster.waitForReason(CanaryConfigs, ref, "Failed"));
  expect(await cluster.waitForReason(CanaryConfigs, ref, "Failed")).toMatch(
    /(\d+) of \1 calls to bad failed/,
  );
  expect(await weightsOf("down")).toEqual({ old: 100, bad: 0 });

  const { spec, status } = (await kube.get(CanaryConfigs, ref))!;
  expect(status!.status).toBe("failed");
  const { generation } = (await kube.get(HttpTriggers, ref))!.metadata;
  const recreate = async () => {
    await kube.delete(CanaryConfigs, ref);
    await kube.create(CanaryConfigs, { metadata: ref, spec });
  };
  await withoutTriggers(cluster, recreate);
  await cluster.waitForReason(CanaryConfigs, ref, "Failed");
  expect((await kube.get(HttpTriggers, ref))!.metadata.generation).toBe(generation);

  await recreate();
  await eventually(async () => expect(await weightsOf("down")).toEqual({ old: 60, bad: 40 }));
});

test("a canary that is deleted and created at once never gets the deleted canary's result", async () => {
  // Removing a tenant's only result deletes the whole ledger entry, which is the case to test.
  for (const name of ["up", "down"]) await kube.delete(CanaryConfigs, { namespace, name });
  const { ref, path } = await rollOut("again", "bad");
  const spec = { ...(await kube.get(CanaryConfigs, ref))!.spec, failureType: "latency" };
  const family = await processTreeOf((await findRunning(summary.dir))!.pid);
  const { pid } = family.find(({ command }) => /^\S*node .*serve triggers\b/.test(command))!;
  for (let round = 0; round < 3; round++) {
    await underLoad(summary.router, path, () => cluster.waitForReason(CanaryConfigs, ref, "Failed"));
    // The process is paused, so that it receives both changes together.
    process.kill(pid, "SIGSTOP");
    try {
      await kube.delete(CanaryConfigs, ref);
      await kube.create(CanaryConfigs, { metadata: ref, spec });
    } finally {
      process.kill(pid, "SIGCONT");
    }
    expect(await cluster.waitForReason(CanaryConfigs, ref, "InProgress")).toContain("Ignored: failureType.");
  }
});

test("a canary that cannot start says why, and two canaries never change one route", async () => {
  const create = (name: string, route: string) =>
    cluster.tryClad(
      `canary create -n ${namespace} --name ${name} --httptrigger ${route} --oldfn old --newfn good`,
    );
  expect((await create("nowhere", "absent")).stderr).toContain('HTTPTrigger "absent" does not exist');
  expect((await create("plain", "old")).stderr).toContain(
    "clad route update --name old --function old --weight 100",
  );
  await rollOut("shared", "good");
  expect((await create("shared-too", "shared")).stderr).toContain(
    'CanaryConfig "shared" is using the same route',
  );
});
