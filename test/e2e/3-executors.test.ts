/** Tests the executor types on a real cluster with several routers. */

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Functions, Packages } from "../../src/api/kinds.ts";
import { Deployments, NetworkPolicies, Pods, Secrets } from "../../src/kube/kinds.ts";
import {
  ABRUPT_SLEEPER,
  functionReturning,
  concurrencyLimitedFunction,
  SLEEPER,
} from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { range } from "../support/load.ts";
import {
  callOnceRouted,
  cluster,
  waitForControlPlane,
  IMAGE,
  leaderOf,
  logOf,
  RESTRICTED,
  runScript,
  underLoad,
} from "./fixtures.ts";

const { kube } = cluster;
const namespace = "executors";
const ref = (name: string) => ({ namespace, name });
const podsOf = (fn: string) => cluster.pods(namespace, `functionName=${fn}`);
const available = (name: string) => cluster.waitForReason(Functions, ref(name), "Available");
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });

/** Waits until several requests succeed, which suggests that every router has the route. */
async function waitForRoute(path: string): Promise<string> {
  await eventually(async () => {
    for (const _ of range(0, 6)) expect((await cluster.call(path, { method: "TRACE" })).status).toBe(405);
  });
  return path;
}

beforeAll(async () => {
  await cluster.tenant(namespace, RESTRICTED);
  await cluster.environment(namespace);
});
afterAll(() => cluster.dropTenant(namespace));

describe.concurrent("in a restricted namespace", () => {
  test("a newdeploy function rolls with no failed request, and its Service works", async () => {
    const slow = (word: string) => ABRUPT_SLEEPER.replace("process.env.HOSTNAME", `"${word}"`);
    const path = await waitForRoute(
      await cluster.deploy(namespace, "rolled", slow("one"), { spec: runBy("newdeploy") }),
    );
    await available("rolled");
    const load = await underLoad(`${path}?ms=300`, async () => {
      await setCode("rolled", "module.exports = (");
      expect(await cluster.waitForReason(Functions, ref("rolled"), "LoadFailed")).toContain("SyntaxError");
      await setCode("rolled", slow("two"));
      await eventually(async () => expect((await cluster.call(path)).text).toBe("two"));
      await available("rolled");
    });
    expect(load).toMatchObject({ failures: [], bodies: ["one", "two"] });

    // The tenant's NetworkPolicy admits only Cladding's components, so the tenant adds its own policy.
    const podSelector = { matchLabels: { functionName: "rolled" } };
    await kube.create(NetworkPolicies, {
      metadata: ref("from-this-namespace"),
      spec: { podSelector, ingress: [{ from: [{ podSelector: {} }] }] },
    });
    await runScript(
      ref("client"),
      'setInterval(() => fetch("http://newdeploy-rolled").then((r) => r.text()).then(console.log, () => {}), 300)',
    );
    await eventually(async () => expect(await logOf(ref("client"))).toContain("two"));
    await kube.delete(Pods, ref("client"));
  });

  test("a newdeploy function reloads after a crash, scales to zero and scales up again", async () => {
    const code = `module.exports = async ({ request }) => (request.query.die ? process.exit(1) : { status: 200, body: process.env.HOSTNAME });`;
    const path = await waitForRoute(
      await cluster.deploy(namespace, "phoenix", code, { spec: runBy("newdeploy", { MinScale: 0 }) }),
    );
    await available("phoenix");
    const { text: pod } = await cluster.call(path);
    expect((await cluster.call(`${path}?die=1`)).text).toContain("function_error");
    expect(await cluster.call(path)).toMatchObject({ status: 200, text: pod });

    await kube.patch(Functions, ref("phoenix"), { spec: { idletimeout: 2 } });
    await eventually(async () => expect(await podsOf("phoenix")).toEqual([]));
    expect((await kube.get(Deployments, ref("newdeploy-phoenix")))!.spec!.replicas).toBe(0);
    expect((await cluster.call(path)).status).toBe(200);
  });

  test("changing from poolmgr to container, and then changing a Secret, fails no request", async () => {
    await kube.create(Secrets, { metadata: ref("words"), stringData: { WORD: "old" } });
    const spec = { requestsPerPod: 9, functionTimeout: 5, secrets: [{ name: "words" }] };
    const path = await waitForRoute(
      await cluster.deploy(namespace, "web", functionReturning("pooled"), { spec }),
    );
    await cluster.waitForResponse(path, "pooled");
    const load = await underLoad(`${path}?ms=200`, async () => {
      await kube.patch(Functions, ref("web"), {
        spec: { ...runBy("container"), podspec: wordServer(IMAGE) },
      });
      await cluster.waitForResponse(path, "old /");
      const before = (await podsOf("web")).map(({ metadata }) => metadata.uid);
      await kube.patch(Secrets, ref("words"), { stringData: { WORD: "new" } });
      await eventually(async () =>
        expect((await podsOf("web")).filter(({ metadata }) => before.includes(metadata.uid))).toEqual([]),
      );
    });
    expect(load).toMatchObject({ failures: [], bodies: ["pooled", "old /", "new /"] });
  });
});

test("onceOnly pods are used once, whichever router gets the request", async () => {
  const path = await waitForRoute(
    await cluster.deploy(namespace, "once", SLEEPER, { spec: { onceOnly: true } }),
  );
  const responses = await Promise.all(range(0, 3).map(() => callOnceRouted(path)));
  expect([responses.map(({ status }) => status), new Set(responses.map(({ text }) => text)).size]).toEqual([
    [200, 200, 200],
    3,
  ]);
});

test("strict concurrency holds for all routers together, and through a change of executor", async () => {
  expect((await cluster.pods("cladding", "svc=router")).length).toBeGreaterThan(1);
  const path = await waitForRoute(
    await cluster.deploy(namespace, "strict", concurrencyLimitedFunction(1), { spec: { concurrency: 1 } }),
  );
  const statuses = async () =>
    new Set(
      (await Promise.all(range(0, 16).map(() => cluster.call(`${path}?ms=200`)))).map(({ status }) => status),
    );
  // Without strict concurrency, each router admits one request.
  await eventually(async () => expect(await statuses()).toContain(409));

  await cluster.kubectl(`annotate -n ${namespace} function strict fission.io/concurrency-enforcement=strict`);
  await eventually(async () => expect(await statuses()).toEqual(new Set([200])));
  const load = await underLoad(`${path}?ms=200`, async () => {
    const leader = (await leaderOf("executor"))!;
    await kube.delete(Pods, { namespace: "cladding", name: leader });
    await eventually(async () => expect([leader, "", undefined]).not.toContain(await leaderOf("executor")));
    expect(await statuses()).toEqual(new Set([200]));
  });
  expect(load.failures).toEqual([]);
  await waitForControlPlane();
});
