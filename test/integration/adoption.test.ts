import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { isRoutable } from "../../src/api/function-pods.ts";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { isFissionPod } from "../../src/api/fission-compat.ts";
import { masterKeyId } from "../../src/auth/key-id.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signedPost } from "../../src/auth/sign.ts";
import { zipFiles } from "../../src/base/zip.ts";
import { ConfigMaps, Deployments, Pods, ResourceQuotas } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { inherited } from "../support/fission-objects.ts";
import { request, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "heirs";
const ref = (name: string) => ({ namespace, name });
const path = (name: string) => `/${namespace}/${name}`;
const window = { namespace: "cladding", name: "ledger-windows-heirs" };
const names = (objects: { metadata: { name: string } }[]) => objects.map(({ metadata }) => metadata.name);
const deployments = async (labelSelector: string) =>
  names((await kube.list(Deployments, { namespace, labelSelector })).items);
const serving = async (fn: string) => names(await cluster.servingPods(namespace, fn));
const scale = (replicas: number) =>
  cluster.kubectl(`scale -n cladding deployment executor buildermgr --replicas ${replicas}`);
const REPLACE = { metadata: { annotations: { "cladding.dev/replace": "now" } } };

let fission: Awaited<ReturnType<typeof inherited>>;
let environmentVersion: string;
const before: Record<string, string> = {};

function windowData(closed?: string) {
  const at = new Date().toISOString();
  const record = { at, openedAt: at, master: masterKeyId(fission.master), closed };
  return { format: "1", part: "0", record: JSON.stringify(record) };
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await scale(0);
  await eventually(async () =>
    expect(await cluster.pods("cladding", "svc in (executor,buildermgr)")).toEqual([]),
  );
  await cluster.environment(namespace, "node", { builder: { image: "ghcr.io/fission/node-builder" } });
  const env = [{ name: "WORD", value: "box" }];
  const specs = {
    ...{ warm: {}, stale: {}, restored: {}, cold: {}, lent: { concurrency: 2 } },
    ...{ own: runBy("newdeploy"), doomed: runBy("newdeploy"), asleep: runBy("newdeploy", { MinScale: 0 }) },
    unready: runBy("newdeploy"),
    box: { ...runBy("container"), podspec: wordServer("node:22", { env }), functionTimeout: 1 },
  };
  await Promise.all(
    Object.entries(specs).map(([name, spec]) =>
      cluster.deploy(namespace, name, SLEEPER, { spec: { idletimeout: 3600, ...spec } }),
    ),
  );

  fission = await inherited(cluster, namespace);
  await Promise.all([fission.pool("node"), fission.builder("node"), fission.deployment("box", "container")]);
  for (const name of ["own", "doomed", "asleep"]) await fission.deployment(name, "newdeploy");
  await fission.deployment("unready", "newdeploy", { nodeSelector: { nowhere: "true" } });
  await cluster.kubectl(`scale -n ${namespace} deployment -l functionName=asleep --replicas 0`);
  before.warm = (await fission.specialize("warm")).metadata.name;
  before.stale = (await fission.specialize("stale", { generation: 0 })).metadata.name;
  before.restored = (await fission.specialize("restored", { svcHost: "10.0.0.1:8888" })).metadata.name;
  for (const name of ["own", "box"]) {
    await eventually(async () => expect(await serving(name)).toHaveLength(1));
    before[name] = (await serving(name))[0]!;
  }
  for (const name of ["own", "doomed"])
    await kube.patch(Functions, ref(name), { metadata: { finalizers: ["fission.io/function-cleanup"] } });
  await kube.delete(Functions, ref("doomed"));

  // Cladding cannot create any Deployment until this object is deleted.
  const hard = { "count/deployments.apps": "0" };
  await kube.create(ResourceQuotas, { metadata: ref("hold"), spec: { hard } });
  await eventually(async () =>
    expect((await kube.get(ResourceQuotas, ref("hold")))?.status?.used).toBeDefined(),
  );
  const labels = { "cladding.dev/ledger": "windows", "cladding.dev/tenant": namespace };
  await kube.create(ConfigMaps, { metadata: { ...window, labels }, data: windowData() });
  environmentVersion = (await kube.get(Environments, ref("node")))!.metadata.resourceVersion;
}, 300_000);

afterAll(async () => {
  await scale(1);
  await cluster.dropTenant(namespace);
  await kube.delete(ConfigMaps, window);
});

test("Cladding's router serves from Fission's pods before Cladding's executor has seen them", async () => {
  for (const name of ["warm", "own"]) await cluster.waitForResponse(path(name), before[name]!);
  await cluster.waitForResponse(path("box"), "box /");
  expect(isRoutable((await kube.get(Pods, ref(before.restored!)))!)).toBe(false);
});

test("serving pods are adopted as they are, and those that hold outdated code are replaced", async () => {
  const load = await underLoad(
    summary.router,
    ["warm", "own", "box", "stale"].map(path),
    async () => {
      await scale(1);
      for (const name of ["warm", "own", "box", "stale"])
        await cluster.waitForReason(Functions, ref(name), "Available");
      for (const name of ["stale", "restored"])
        await eventually(async () => expect(await kube.get(Pods, ref(before[name]!))).toBeUndefined());
    },
    1,
  );
  expect(load.failures).toEqual([]);
  for (const name of ["warm", "own", "box"]) expect(await serving(name)).toEqual([before[name]]);
  expect((await kube.get(Pods, ref(before.warm!)))?.metadata.annotations).toHaveProperty([
    "cladding.dev/specialized-for",
  ]);
});

test("Fission's finalizer is honoured, and is removed from every Function", async () => {
  await eventually(async () => expect(await kube.get(Functions, ref("doomed"))).toBeUndefined());
  expect(await deployments("functionName=doomed")).toEqual([]);
  await eventually(async () =>
    expect((await kube.get(Functions, ref("own")))?.metadata.finalizers).toBeUndefined(),
  );
});

test("a Deployment whose pod is not ready stays until Cladding's has a ready pod", async () => {
  await cluster.waitForReason(Functions, ref("unready"), "QuotaExceeded");
  expect(await deployments("functionName=unready")).toEqual([`newdeploy-unready-${namespace}-1`]);
});

test("Fission's warm pods and builder are called with the keys that they expect", async () => {
  expect(await cluster.call(path("cold"))).toMatchObject({ status: 200 });
  expect((await cluster.recordedPods(namespace, "cold")).map(isFissionPod)).toEqual([true]);

  const zip = join(files.dir, "source.zip");
  await zipFiles([files.file("source/index.js", functionReturning("built"))], zip);
  const spec = { environment: { name: "node" }, source: { literal: readFileSync(zip, "base64") } };
  await kube.create(Packages, { metadata: ref("source"), spec });
  await cluster.waitForReason(Packages, ref("source"), "BuildSucceeded");
  expect((await cluster.pods(namespace, "envName=node")).map(isFissionPod)).toEqual([true]);
});

test("Fission's router leases a pod for each request, up to the function's concurrency", async () => {
  const [executor] = await cluster.pods("cladding", "svc=executor");
  const post = (target: string, body: object, key = deriveKey(fission.master, "executor")) =>
    request(
      loopbackResolver({}).pod(executor!, 8888)!,
      target,
      signedPost(key, target, body, AbortSignal.abort()),
    );
  const fn = (await kube.get(Functions, ref("lent")))!;
  const borrow = async (which = fn) => (await post("/v2/getServiceForFunction", which)).text;

  const [first, second] = [await borrow(), await borrow()];
  const answers = await Promise.all([first, second].map((address) => request(`http://${address}`, "/")));
  await eventually(async () =>
    expect(answers.map(({ text }) => text).sort()).toEqual((await serving("lent")).sort()),
  );
  const third = borrow();
  await post("/v2/unTapService", { FnMetadata: fn.metadata, FnExecutorType: "poolmgr", ServiceURL: second });
  expect(await third).toBe(second);

  const own = await borrow(await kube.get(Functions, ref("own")));
  expect((await request(`http://${own}`, "/")).text).toBe(before.own);
  const tap = { FnMetadata: ref("own"), FnExecutorType: "newdeploy", ServiceURL: `http://${own}` };
  expect(await post("/v2/tapServices", [tap])).toMatchObject({ status: 200 });
  expect(await post("/v2/tapServices", [{}])).toMatchObject({ status: 400 });
  expect(await post("/v2/tapServices", [tap], deriveKey(fission.master, "fetcher"))).toMatchObject({
    status: 401,
  });
  await kube.delete(Functions, ref("lent"));
});

test("Fission's pool and builder are deleted once Cladding's are ready, a function at zero stays there, and no Environment is written", async () => {
  await kube.delete(ResourceQuotas, ref("hold"));
  await eventually(async () => {
    expect(await deployments("executorType=poolmgr")).toEqual(["poolmgr-node"]);
    expect(await deployments("owner=buildermgr")).toEqual(["builder-node"]);
    expect(await deployments("functionName=asleep")).toEqual(["newdeploy-asleep"]);
    expect(await deployments("functionName=unready")).toEqual(["newdeploy-unready"]);
  });
  expect((await kube.get(Deployments, ref("newdeploy-asleep")))?.spec?.replicas).toBe(0);
  for (const name of ["warm", "own", "box"]) expect(await serving(name)).toEqual([before[name]]);
  expect((await kube.get(Environments, ref("node")))?.metadata.resourceVersion).toBe(environmentVersion);
  expect((await cluster.tryClad(`env update -n ${namespace} --name node --graceperiod 9`)).stderr).toContain(
    "no status",
  );
});

test("a pod and a Deployment are replaced on request, new before old", async () => {
  const load = await underLoad(
    summary.router,
    ["warm", "own"].map(path),
    async () => {
      await kube.patch(Pods, ref(before.warm!), REPLACE);
      await kube.patch(Deployments, ref(`newdeploy-own-${namespace}-1`), REPLACE);
      await eventually(async () => {
        expect(await deployments("functionName=own")).toEqual(["newdeploy-own"]);
        for (const name of ["warm", "own"])
          expect((await cluster.servingPods(namespace, name)).map(isFissionPod)).toEqual([false]);
      });
    },
    1,
  );
  expect(load.failures).toEqual([]);
  expect(await serving("box")).toEqual([before.box]);
});

test("Cladding's Deployment with an earlier template is brought up to date on request, once", async () => {
  const own = ref("newdeploy-own");
  const earlier = { "cladding.dev/spec-digest": "earlier" };
  await kube.patch(Deployments, own, {
    metadata: { annotations: { ...earlier, ...REPLACE.metadata.annotations } },
  });
  await eventually(async () => {
    const { annotations } = (await kube.get(Deployments, own))!.metadata;
    expect(annotations).not.toMatchObject(earlier);
    expect(annotations).not.toHaveProperty(["cladding.dev/replace"]);
  });
});

test("when the migration window closes, Fission's remaining objects are replaced, and Environments get their status", async () => {
  const load = await underLoad(
    summary.router,
    ["cold", "box"].map(path),
    async () => {
      await kube.patch(ConfigMaps, window, { data: windowData("forced") });
      await eventually(async () =>
        expect(names((await cluster.pods(namespace)).filter(isFissionPod))).toEqual([]),
      );
    },
    1,
  );
  expect(load.failures).toEqual([]);
  await cluster.waitForReason(Environments, ref("node"), "PoolReady");
});
