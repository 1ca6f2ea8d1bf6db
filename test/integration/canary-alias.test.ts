/** Tests canaries that move an alias from one version to another, with real traffic through the router. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { CanaryConfigs, FunctionAliases, type FunctionAlias } from "../../src/api/kinds.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { createAlias, publishCode } from "../support/pins.ts";
import { withoutTriggers } from "../support/recorder.ts";

const { kube } = cluster;
const namespace = "alias-canaries";
const at = (name: string) => ({ namespace, name });
const aliasOf = async (name: string) => (await kube.get(FunctionAliases, at(name)))!;
const reason = (name: string, wanted: string) => cluster.waitForReason(CanaryConfigs, at(name), wanted);
const create = (name: string, versions: string, route = name) =>
  cluster.tryClad(
    `canary create -n ${namespace} --name ${name} --httptrigger ${route} --step 40 --interval 1s ${versions}`,
  );
const specFor = (trigger: string, newfunction = "f-v2") => {
  return {
    trigger,
    oldfunction: "f-v1",
    newfunction,
    weightincrement: 40,
    duration: "1s",
    failurethreshold: 10,
  };
};

async function route(name: string, alias = name) {
  const relativeurl = `/${namespace}/r/${name}`;
  await cluster.route(at(name), { relativeurl, functionref: { type: "name", name: "f", alias } });
  return relativeurl;
}

async function aliasWithRoute(name: string) {
  await createAlias(cluster, at(name), { functionName: "f", version: "f-v1" });
  const path = await route(name);
  await cluster.waitForResponse(path, "old");
  return path;
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "f", functionReturning("old"));
  await publishCode(cluster, at("f"));
  await publishCode(cluster, at("f"), functionReturning("good"));
  await publishCode(cluster, at("f"), 'module.exports = async () => ({ status: 500, body: "bad" });');
  await publishCode(cluster, at("f"), 'throw new Error("does not load");');
});

afterAll(() => cluster.dropTenant(namespace));

test("a rollout waits for traffic, survives a restart, and promotes the version with no failed request", async () => {
  const path = await aliasWithRoute("up");
  await create("up", "--oldfn 1 --newfn v2");
  await eventually(async () => expect(await reason("up", "InProgress")).toContain("Waiting for traffic"));
  expect((await aliasOf("up")).spec).toMatchObject({ version: "f-v1", weight: 60, secondaryVersion: "f-v2" });
  expect(findCondition(await kube.get(CanaryConfigs, at("up")), "Ready")!.status).toBe("Unknown");
  expect(await cluster.clad(`canary list -n ${namespace}`)).toMatch(/up +f-v1 +f-v2 .* running/);

  await route("up-too", "up");
  expect((await create("up-too", "--oldfn 1 --newfn 3")).stderr).toContain('CanaryConfig "up" is using');
  await kube.delete(CanaryConfigs, at("up-too"));

  await cluster.restart(["triggers"]);
  const report = await underLoad(summary.router, path, () => reason("up", "Succeeded"));
  expect(report.failures).toEqual([]);
  expect((await cluster.call(path)).text).toBe("good");
  expect((await aliasOf("up")).spec).toEqual({ functionName: "f", version: "f-v2" });
  await eventually(async () =>
    expect((await aliasOf("up")).status!.history).toMatchObject([{ version: "f-v1" }]),
  );
});

test("a version that fails is rolled back, and stays so through a restore", async () => {
  const path = await aliasWithRoute("down");
  await create("down", "--oldfn f-v1 --newfn f-v3");
  await underLoad(summary.router, path, () => reason("down", "Failed"));
  expect(await reason("down", "Failed")).toMatch(/(\d+) of \1 calls to f-v3 failed/);
  const { spec, metadata, status } = await aliasOf("down");
  expect([spec, status!.history ?? []]).toEqual([{ functionName: "f", version: "f-v1" }, []]);

  const canary = (await kube.get(CanaryConfigs, at("down")))!;
  await withoutTriggers(cluster, async () => {
    await kube.delete(CanaryConfigs, at("down"));
    await kube.create(CanaryConfigs, { metadata: at("down"), spec: canary.spec });
  });
  await reason("down", "Failed");
  expect((await aliasOf("down")).metadata.generation).toBe(metadata.generation);
});

test("a version that does not load is rolled back without getting a request", async () => {
  const path = await aliasWithRoute("broken");
  const report = await underLoad(summary.router, path, async () => {
    await create("broken", "--oldfn 1 --newfn 4");
    expect(await reason("broken", "Failed")).toContain("does not load");
  });
  expect(report).toMatchObject({ failures: [], bodies: ["old"] });
  expect((await aliasOf("broken")).spec).toEqual({ functionName: "f", version: "f-v1" });
});

test("a canary that is restored before its route and alias continues from the alias's split", async () => {
  await kube.create(CanaryConfigs, { metadata: at("restored"), spec: specFor("restored") });
  await reason("restored", "TriggerNotFound");
  const path = await route("restored");
  await reason("restored", "AliasNotFound");
  await createAlias(cluster, at("restored"), {
    functionName: "f",
    version: "f-v1",
    weight: 20,
    secondaryVersion: "f-v2",
  });
  await eventually(async () => expect(await reason("restored", "InProgress")).toContain("no calls at 80%"));
  await underLoad(summary.router, path, () => reason("restored", "Succeeded"));
});

test.each<[string, Partial<FunctionAlias["spec"]>, Record<string, string>, string]>([
  ["moved", { version: "f-v3" }, {}, "is on f-v3, not on f-v1"],
  ["digest", { packageDigest: `sha256:${"0".repeat(64)}` }, {}, "by digest"],
  ["in-spec", { version: "f-v1" }, { "fission-uid": "1" }, "belongs to a spec directory"],
])(
  "the command refuses the alias %s, and a canary on it fails at once",
  async (name, spec, annotations, message) => {
    await kube.create(FunctionAliases, {
      metadata: { ...at(name), annotations },
      spec: { functionName: "f", ...spec },
    });
    await route(name);
    expect((await create(name, "--oldfn 1 --newfn 2")).stderr).toContain(message);
    await kube.create(CanaryConfigs, { metadata: at(name), spec: specFor(name) });
    expect(await reason(name, "Failed")).toContain(message);
    expect((await aliasOf(name)).metadata.generation).toBe(1);
  },
);

test("the command creates no canary for a version that does not exist", async () => {
  await aliasWithRoute("typo");
  expect((await create("typo", "--oldfn 1 --newfn 9")).stderr).toContain(
    'FunctionVersion "f-v9" does not exist',
  );
  expect((await create("typo", "--oldfn f --newfn g")).stderr).toContain("so give two versions");
  expect(await kube.get(CanaryConfigs, at("typo"))).toBeUndefined();
});
