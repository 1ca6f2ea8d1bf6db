/** Tests the FunctionAlias controller: what an alias resolves to, and how it moves from one version to another. */
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { Environments, FunctionAliases, Functions } from "../../src/api/kinds.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { Deployments } from "../../src/kube/kinds.ts";
import { aliasedFunction } from "../support/alias-moves.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "alias-moves";
const ref = (name: string) => ({ namespace, name });
const [ONE, TWO] = [functionReturning("one"), functionReturning("two")];
const uids = (pods: { metadata: { uid: string } }[]) => pods.map(({ metadata }) => metadata.uid);

async function create(name: string, codes: string[], options?: Parameters<typeof aliasedFunction>[3]) {
  onTestFinished(async () => void (await kube.delete(Functions, ref(name))));
  return aliasedFunction(cluster, ref(name), codes, options);
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2 });
});

test("an alias moves once the new version has a pod, and a rollback finds the old version's pod", async () => {
  const alias = await create("move", [ONE, TWO], { spec: { idletimeout: 1 } });
  await cluster.waitForResponse(alias.path, "one");
  const load = await underLoad(summary.router, alias.path, async () => {
    expect(await alias.change({ version: "move-v2" })).toBe("Requests go to move-v2.");
    expect((await cluster.call(alias.path)).text).toBe("two");
  });
  expect(load).toMatchObject({ bodies: ["one", "two"], failures: [] });

  // The version that serves idles out, and the one that was left does not.
  await eventually(async () => expect(await alias.pods(2)).toEqual([]));
  const kept = uids(await alias.pods(1));
  expect(kept).toHaveLength(1);
  await alias.change({ version: "move-v1" });
  expect((await cluster.call(alias.path)).text).toBe("one");
  expect(uids(await alias.pods(1))).toEqual(kept);
  expect((await alias.get()).status?.history).toMatchObject(
    alias.versions.map(({ metadata, spec }) => ({
      version: metadata.name,
      packageDigest: spec.packageDigest,
    })),
  );
});

test("requests stay where they are if the new version does not load, and the alias says why", async () => {
  const alias = await create("broken", [ONE, 'throw new Error("no database");']);
  await cluster.waitForResponse(alias.path, "one");
  const load = await underLoad(summary.router, alias.path, async () => {
    expect(await alias.change({ version: "broken-v2" }, "LoadFailed")).toMatch(
      /^broken-v2 did not start\..*no database.*Requests still go to broken-v1\.$/s,
    );
    await alias.change({ version: "broken-v1", secondaryVersion: "broken-v2", weight: 50 }, "LoadFailed");
    await alias.change({ secondaryVersion: null, weight: null });
  });
  expect(load).toMatchObject({ bodies: ["one"], failures: [] });
  expect((await alias.get()).status?.history ?? []).toEqual([]);
});

test("a new version gets as many pods as the old one has in use", async () => {
  const alias = await create("busy", [SLEEPER, TWO], { spec: { requestsPerPod: 1 } });
  await cluster.waitForResponse(`${alias.path}?ms=1`, 200);
  const calls = range(0, 3).map(() => cluster.call(`${alias.path}?ms=8000`));
  await eventually(async () => expect(await alias.pods(1)).toHaveLength(3));
  await alias.change({ version: "busy-v2" });
  await eventually(async () => expect(await alias.pods(2)).toHaveLength(3));
  expect((await Promise.all(calls)).map(({ status }) => status)).toEqual([200, 200, 200]);
});

test("a digest selects the newest version that has it, and an unknown digest changes nothing", async () => {
  const alias = await create("digest", [ONE, TWO]);
  const { packageDigest } = alias.versions[0]!.spec;
  await alias.change({ version: null, packageDigest });
  await alias.publishCode(ONE);
  await eventually(async () => expect((await alias.get()).status?.resolvedVersion).toBe("digest-v3"));

  const message = await alias.change({ packageDigest: `sha256:${"0".repeat(64)}` }, "DigestUnmatched");
  expect(message).toContain("Requests still go to digest-v3.");
  await alias.waitFor("DigestUnmatched", "Resolved");
  await cluster.waitForResponse(alias.path, "one");

  await alias.waitFor("EnvCurrent", "EnvDrift");
  await kube.patch(Environments, ref("node"), {
    spec: { keeparchive: false, builder: { command: "build" } },
  });
  await alias.waitFor("EnvGenerationDrift", "EnvDrift");
});

test("a split is written to the status and removed from it, and adds no history", async () => {
  const alias = await create("split", [ONE, TWO]);
  await alias.change({ secondaryVersion: "split-v2", weight: 0 });
  expect((await alias.get()).status).toMatchObject({
    resolvedSecondaryVersion: "split-v2",
    resolvedWeight: 0,
  });
  expect((await cluster.call(alias.path)).text).toBe("two");
  await alias.change({ secondaryVersion: null, weight: null });
  const { resolvedSecondaryVersion, resolvedWeight, history = [] } = (await alias.get()).status!;
  expect([resolvedSecondaryVersion, resolvedWeight, history]).toEqual([undefined, undefined, []]);
  expect((await cluster.call(alias.path)).text).toBe("one");
});

test("a restored alias gets its status, history and owner again, and then nothing is written", async () => {
  const alias = await create("restored", [ONE, TWO]);
  await alias.change({ version: "restored-v2" });
  const { metadata, spec, status } = await alias.get();
  await kube.delete(FunctionAliases, ref("restored"));
  await kube.create(FunctionAliases, {
    metadata: { ...ref("restored"), annotations: metadata.annotations },
    spec,
  });
  await alias.waitFor("Available");

  const restored = await alias.get();
  expect(status?.history).toHaveLength(1);
  expect(restored).toMatchObject({
    metadata: {
      generation: 1,
      labels: { "fission.io/function-name": "restored" },
      ownerReferences: [{ uid: (await kube.get(Functions, ref("restored")))?.metadata.uid }],
    },
    status: { resolvedVersion: "restored-v2", history: status?.history },
  });
  await sleepOrAbort(1500);
  expect((await alias.get()).metadata.resourceVersion).toBe(restored.metadata.resourceVersion);
});

test("a version with a Deployment has a ready pod before the alias moves", async () => {
  const InvokeStrategy = {
    ExecutionStrategy: { ExecutorType: "newdeploy", MinScale: 0, MaxScale: 1 },
  } as const;
  const alias = await create("deployed", [ONE, TWO], { spec: { InvokeStrategy } });
  await cluster.waitForResponse(alias.path, "one");
  await alias.change({ version: "deployed-v2" });
  expect(await alias.pods(2)).toHaveLength(1);
  expect((await cluster.call(alias.path)).text).toBe("two");
});

test("a version with a Deployment gets the replicas that the old one has in use", async () => {
  const InvokeStrategy = {
    ExecutionStrategy: { ExecutorType: "newdeploy", MinScale: 1, MaxScale: 2 },
  } as const;
  const alias = await create("scaled", [ONE, TWO], { spec: { InvokeStrategy } });
  await cluster.waitForResponse(alias.path, "one");
  await kube.patch(Deployments, ref("version-scaled-v1"), { spec: { replicas: 2 } });
  await eventually(async () => expect(await alias.pods(1)).toHaveLength(2));
  const load = await underLoad(summary.router, alias.path, () => alias.change({ version: "scaled-v2" }), 8);
  expect(load.failures).toEqual([]);
  expect(await alias.pods(2)).toHaveLength(2);
});

test("with a budget of one pod, a move and a rollback fail no request, and the tenant ends within its budget", async () => {
  const tight = "alias-budget";
  await cluster.tenant(tight, {}, { budget: { functionPods: 1 } });
  await cluster.environment(tight);
  const alias = await aliasedFunction(cluster, { namespace: tight, name: "f" }, [ONE, TWO]);
  await cluster.waitForResponse(alias.path, "one");
  const load = await underLoad(summary.router, alias.path, async () => {
    for (const [sequence, body] of [
      [2, "two"],
      [1, "one"],
    ] as const) {
      await alias.change({ version: `f-v${sequence}` });
      expect((await cluster.call(alias.path)).text).toBe(body);
      await eventually(async () => expect(await alias.pods(3 - sequence)).toEqual([]));
    }
  });
  expect(load.failures).toEqual([]);
  expect(await cluster.servingPods(tight, "f")).toHaveLength(1);
});
