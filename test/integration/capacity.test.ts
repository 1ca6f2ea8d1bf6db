import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { ResourceQuotas } from "../../src/kube/kinds.ts";
import { ABRUPT_SLEEPER, functionReturning, SLEEPER } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "capacity";
const ref = (name: string) => ({ namespace, name });
const podsOf = (fn: string) => cluster.pods(namespace, `functionName=${fn}`);
const calls = (count: number, path: string) => Promise.all(range(0, count).map(() => cluster.call(path)));

beforeAll(async () => {
  // The default budget would reject requests before a function's queue is full.
  await cluster.tenant(namespace, {}, { budget: { concurrentRequests: 3_000 } });
  await cluster.environment(namespace, "node", { poolsize: 3 });
  await cluster.warmPods(namespace, "node", 3);
});

test("a hundred first calls at fifty a pod take two pods", async () => {
  const path = await cluster.deploy(namespace, "crowd", SLEEPER, { spec: { requestsPerPod: 50 } });
  const answers = await calls(100, `${path}?ms=4000`);
  expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
  expect(await podsOf("crowd")).toHaveLength(2);
});

test("past its concurrency a function queues 2,000 requests, rejects the rest, and recovers", async () => {
  const code = `const { existsSync } = require("fs");
    module.exports = async ({ request }) => {
      while (!existsSync(request.query.until)) await new Promise((resolve) => setTimeout(resolve, 50));
      return { status: 200, body: "done" };
    };`;
  const path = await cluster.deploy(namespace, "narrow", code, {
    spec: { concurrency: 1, functionTimeout: 120 },
  });
  const gate = join(files.dir, "gate");
  await cluster.call(`${path}?until=/`);

  const answers = range(0, 2011).map(() => cluster.call(`${path}?until=${gate}`));
  let refused = 0;
  for (const answer of answers) void answer.then(() => refused++);
  await eventually(() => expect(refused).toBe(10));
  expect(await Promise.race(answers)).toMatchObject({
    status: 429,
    headers: { "retry-after": "1" },
    text: expect.stringContaining("capacity_exceeded"),
  });

  files.file("gate", "");
  expect((await Promise.all(answers)).filter(({ status }) => status === 200)).toHaveLength(2001);
  expect((await cluster.call(`${path}?until=/`)).text).toBe("done");
  expect(await podsOf("narrow")).toHaveLength(1);
});

describe.concurrent("pools", () => {
  test("onceOnly gives each request a pod of its own, and then deletes it", async () => {
    const path = await cluster.deploy(namespace, "once", SLEEPER, {
      spec: { onceOnly: true, requestsPerPod: 9 },
    });
    const answers = [...(await calls(4, path)), await cluster.call(path)];
    expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
    expect(new Set(answers.map(({ text }) => text)).size).toBe(5);
    await eventually(async () => expect(await podsOf("once")).toEqual([]));

    const broken = await cluster.deploy(namespace, "never", "(", { spec: { onceOnly: true } });
    expect((await cluster.call(broken)).text).toContain("SyntaxError");
  });

  test("the functions of an infinite Environment share one pod, through updates and deletions", async () => {
    await cluster.environment(namespace, "many", {
      poolsize: 5,
      allowedFunctionsPerContainer: "infinite",
      runtime: { image: "localhost/node-env" },
    });
    const deploy = (name: string) =>
      cluster.deploy(namespace, name, functionReturning(name), { env: "many", spec: { idletimeout: 1 } });
    const shared = () => cluster.podAndContainerIds(namespace, "cladding.dev/shared=true");
    const [left, right] = [await deploy("left"), await deploy("right")];
    const first = await Promise.all([calls(5, left), calls(5, right)]);
    expect(first.map((answers) => [...new Set(answers.map(({ text }) => text))])).toEqual([
      ["left"],
      ["right"],
    ]);
    const pod = await shared();
    await cluster.warmPods(namespace, "many", 1);
    expect(await cluster.pods(namespace, "environmentName=many")).toHaveLength(2);

    const load = await underLoad(summary.router, left, async () => {
      await kube.patch(Packages, ref("left"), {
        spec: { deployment: { literal: btoa(functionReturning("newer")) } },
      });
      await cluster.waitForResponse(left, "newer");
      expect([(await cluster.call(right)).text, await shared()]).toEqual(["right", pod]);

      await kube.patch(Environments, ref("many"), { spec: { resources: { requests: { cpu: "1m" } } } });
      await eventually(async () => expect(await shared()).not.toContain(pod[0]));
    });
    expect(load).toMatchObject({ failures: [], bodies: ["left", "newer"] });
    expect((await cluster.call(right)).text).toBe("right");

    const { spec } = (await kube.get(Functions, ref("right")))!;
    await kube.delete(Functions, ref("right"));
    await kube.create(Functions, { metadata: ref("right"), spec });
    await cluster.waitForResponse(right, "right");

    await eventually(async () => expect(await shared()).toHaveLength(2));
    const host = await shared();
    const once = await cluster.deploy(namespace, "alone", functionReturning("alone"), {
      env: "many",
      spec: { onceOnly: true },
    });
    expect((await cluster.call(once)).text).toBe("alone");
    await eventually(async () => expect(await podsOf("alone")).toEqual([]));
    expect(await shared()).toEqual(host);

    for (const name of ["left", "right"]) await kube.delete(Functions, ref(name));
    await eventually(async () => expect(await shared()).toEqual([]));
  });

  test("a stock runtime holds one function even in an infinite Environment", async () => {
    await cluster.environment(namespace, "stock", { poolsize: 0, allowedFunctionsPerContainer: "infinite" });
    for (const name of ["first", "second"])
      expect(
        (await cluster.call(await cluster.deploy(namespace, name, functionReturning(name), { env: "stock" })))
          .text,
      ).toBe(name);
    for (const name of ["first", "second"]) await cluster.recordedPods(namespace, name);
    expect([await podsOf("first"), await podsOf("second")].map(({ length }) => length)).toEqual([1, 1]);
  });

  test("a call of twenty seconds outlives an idle timeout of ten", async () => {
    const path = await cluster.deploy(namespace, "lengthy", ABRUPT_SLEEPER, { spec: { idletimeout: 10 } });
    const { status, text } = await cluster.call(`${path}?ms=20000`);
    expect([
      status,
      (await cluster.recordedPods(namespace, "lengthy")).map(({ metadata }) => metadata.name),
    ]).toEqual([200, [text]]);
  });

  test("a ResourceQuota that is used up gives a 503 with its name, and calls work as soon as there is room", async () => {
    const tenant = "capacity-quota";
    const quota = { namespace: tenant, name: "tight" };
    await cluster.tenant(tenant);
    await kube.create(ResourceQuotas, { metadata: quota, spec: { hard: { pods: "1" } } });
    // A ResourceQuota rejects nothing until its controller has computed the usage.
    await eventually(async () =>
      expect((await kube.get(ResourceQuotas, quota))!.status?.used).toEqual({ pods: "0" }),
    );
    await cluster.environment(tenant);
    expect((await cluster.call(await cluster.deploy(tenant, "first", functionReturning("first")))).text).toBe(
      "first",
    );

    const pooled = await cluster.deploy(tenant, "second", functionReturning("hi"));
    const deployed = await cluster.deploy(tenant, "third", functionReturning("hi"), {
      spec: runBy("newdeploy"),
    });
    for (const path of [pooled, deployed]) {
      const { status, text } = await cluster.call(path);
      expect([status, JSON.parse(text)]).toMatchObject([503, { reason: "quota_exceeded", quota: "tight" }]);
    }
    expect(
      await cluster.waitForReason(Functions, { namespace: tenant, name: "third" }, "QuotaExceeded"),
    ).toContain("limited: pods=1");

    await kube.patch(ResourceQuotas, quota, { spec: { hard: { pods: "5" } } });
    for (const path of [pooled, deployed]) await cluster.waitForResponse(path, "hi");
    await cluster.dropTenant(tenant);
  });
});

test.each([1, 2])("Environment version %i keeps three warm pods, and loads a file", async (version) => {
  const env = `v${version}`;
  await cluster.environment(namespace, env, { version, poolsize: 0 });
  await cluster.warmPods(namespace, env, 3);
  expect(
    (await cluster.call(await cluster.deploy(namespace, env, functionReturning(env), { env }))).text,
  ).toBe(env);
  await kube.delete(Environments, ref(env));
});
