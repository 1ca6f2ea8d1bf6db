/** Tests the default concurrency of the built-in runtimes, by counting the requests in flight in each pod. */

import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { stateOf, type FunctionPod } from "../../src/api/function-pods.ts";
import { Environments, Functions, HttpTriggers, type Fn } from "../../src/api/kinds.ts";
import { Annotation } from "../../src/api/names.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signedPost } from "../../src/auth/sign.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { readMasterKey } from "../../src/cli/client/discovery.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { Pods } from "../../src/kube/kinds.ts";
import { restored } from "../support/backup/fake-velero.ts";
import { NODE_IMAGE, type DeployOptions } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { range, request, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "concurrency";
const ref = (name: string) => ({ namespace, name });
const podsOf = (fn: string) => cluster.pods(namespace, `functionName=${fn}`);

/** Adds its pod's name to the file `?gate=`, and responds when that file has the line `open`. */
const GATED = `const { appendFileSync, readFileSync } = require("fs");
module.exports = async ({ request: { query: { gate }, headers } }) => {
  if (gate) appendFileSync(gate, process.env.HOSTNAME + "\\n");
  while (gate && !/^open$/m.test(readFileSync(gate, "utf8"))) await new Promise((resolve) => setTimeout(resolve, 100));
  if (gate) appendFileSync(gate + ".done", "done");
  return { status: 200, body: JSON.stringify([headers.host, headers["x-forwarded-prefix"]]) };
};`;

const deploy = (name: string, options?: DeployOptions) => cluster.deploy(namespace, name, GATED, options);

let gates = 0;

function createGate() {
  const name = `gate${++gates}`;
  files.file(name, "");
  const path = join(files.dir, name);
  return {
    path,
    arrivals: () => readFileSync(path, "utf8").split("\n").filter(Boolean),
    open: () => appendFileSync(path, "open\n"),
  };
}

/** Holds `count` calls in flight at once, and returns how many were in each pod, largest first. */
async function burst(path: string, count: number): Promise<number[]> {
  const gate = createGate();
  const calls = range(0, count).map(() => cluster.call(`${path}?gate=${gate.path}`));
  await eventually(() => expect(gate.arrivals()).toHaveLength(count));
  const pods = gate.arrivals();
  gate.open();
  expect((await Promise.all(calls)).filter(({ status }) => status !== 200)).toEqual([]);
  return [...new Set(pods)].map((pod) => pods.filter((each) => each === pod).length).sort((a, b) => b - a);
}

async function expectOnePod(name: string, path: string) {
  expect(await burst(path, 20)).toEqual([20]);
  expect(await cluster.recordedPods(namespace, name)).toHaveLength(1);
  // Any further start would have claimed its pod by the time the pool is full again.
  await cluster.warmPods(namespace, "node", 2);
  expect((await podsOf(name)).filter((pod) => ["claimed", "serving"].includes(stateOf(pod)))).toHaveLength(1);
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  const runtime = { name: "node" } as const;
  await cluster.environment(namespace, "node", {
    runtime,
    poolsize: 2,
    allowedFunctionsPerContainer: "single",
  });
  await cluster.environment(namespace, "packed", { runtime, poolsize: 2 });
});

test("twenty first calls use one pod, even if they arrive before the pool has any", async () => {
  await expectOnePod("first", await deploy("first"));
  expect(await cluster.clad(`fn list -n ${namespace} -o wide`)).toMatch(/first +500 +50 +60s/);
  expect(await cluster.clad(`fn describe -n ${namespace} --name first`)).toMatch(/Requests per pod: +50\n/);
});

test("twenty first calls use one worker, and seventy use two in different pods", async () => {
  const path = await deploy("worker", { env: "packed", spec: { idletimeout: 2 } });
  expect([await burst(path, 20), (await cluster.recordedPods(namespace, "worker")).length]).toEqual([
    [20],
    1,
  ]);
  expect(await burst(path, 70)).toEqual([50, 20]);
});

test("a function gets more pods as its load grows, and fewer as it falls", async () => {
  const path = await deploy("grows", { spec: { idletimeout: 2 } });
  expect(await burst(path, 70)).toEqual([50, 20]);
  const load = await underLoad(summary.router, path, () =>
    eventually(async () => expect(await podsOf("grows")).toHaveLength(1)),
  );
  expect(load.failures).toEqual([]);
});

test("an explicit 1 keeps its meaning, and --requestsperpod 0 selects the default", async () => {
  const path = await deploy("one", { spec: { requestsPerPod: 1 } });
  expect(await burst(path, 2)).toEqual([1, 1]);
  await cluster.clad(`fn update -n ${namespace} --name one --requestsperpod 0`);
  expect(await burst(path, 20)).toEqual([20]);
  await kube.delete(Functions, ref("one"));
});

test("strict concurrency has the same default", async () => {
  const path = await deploy("strict");
  await cluster.kubectl(
    `annotate -n ${namespace} function strict ${Annotation.concurrencyEnforcement}=strict`,
  );
  await expectOnePod("strict", path);
  expect(await burst(path, 52)).toEqual([50, 2]);
  await kube.delete(Functions, ref("strict"));
});

test.each(["node", "packed"])(
  "in %s, Fission's router gets a pod again that it counts as full after one request",
  async (env) => {
    const name = `leased-${env}`;
    await deploy(name, { env });
    const [executor] = await cluster.pods("cladding", "svc=executor");
    const key = deriveKey((await readMasterKey(kube, "cladding"))!, "executor");
    const post = (target: string, body: object) =>
      request(
        loopbackResolver({}).pod(executor!, 8888)!,
        target,
        signedPost(key, target, body, AbortSignal.abort()),
      );
    const fn = await kube.get(Functions, ref(name));
    const { status, text: address } = await post("/v2/getServiceForFunction", fn!);
    const more = await post("/v2/ensureCapacity", { function: fn, observedBusyEndpoints: 1 });
    expect([status, more.text]).toEqual([200, address]);
    expect((await request(`http://${address}`, "/")).status).toBe(200);
    await cluster.recordedPods(namespace, name);
    await cluster.warmPods(namespace, "node", 2);
    expect(await podsOf(name)).toHaveLength(1);
  },
);

test("the first call to a pooled or newdeploy function has the caller's host and the prefix", async () => {
  for (const [name, spec] of Object.entries({ pooled: {}, deployed: runBy("newdeploy") })) {
    const prefix = `/${namespace}/${name}`;
    await deploy(name, { spec, route: { relativeurl: undefined, prefix } });
    const { text } = await cluster.call(`${prefix}/a`, { headers: { host: "shop.example" } });
    expect(JSON.parse(text)).toEqual(["shop.example", prefix]);
    await kube.delete(Functions, ref(name));
  }
});

test.each(["node", "packed"])(
  "in %s, a handler whose caller has left finishes before its pod is removed",
  async (env) => {
    const name = `left-${env}`;
    const path = await deploy(name, { env, spec: { idletimeout: 1 } });
    const [gate, caller] = [createGate(), new AbortController()];
    const call = fetch(`${summary.router}${path}?gate=${gate.path}`, { signal: caller.signal });
    await eventually(() => expect(gate.arrivals()).toHaveLength(1));
    await cluster.recordedPods(namespace, name);
    caller.abort();
    await expect(call).rejects.toThrow();
    await eventually(async () =>
      // A worker that has been told to stop has no record.
      expect((await podsOf(name)).map(({ metadata }) => metadata.deletionGracePeriodSeconds)).toEqual(
        env === "node" ? [60] : [],
      ),
    );
    // This is longer than the grace period of an image's pod, and the time until SIGKILL.
    await sleepOrAbort(6000);
    gate.open();
    await eventually(() => expect(readFileSync(`${gate.path}.done`, "utf8")).toBe("done"));
    await eventually(async () => expect(await podsOf(name)).toEqual([]));
  },
);

test("a pod of an image never gets two requests while its Environment switches", async () => {
  await cluster.environment(namespace, "switch");
  const code = `let active = 0;
    module.exports = async () => {
      const isCrowded = ++active > 1;
      await new Promise((resolve) => setTimeout(resolve, 50));
      active--;
      return { status: 200, body: (process.env.CLADDING_RUNTIME ?? "image") + (isCrowded ? " crowded" : "") };
    };`;
  const path = await cluster.deploy(namespace, "switch", code, { env: "switch", spec: { concurrency: 2 } });
  const switchTo = async (name: string | null, image: string | null) => {
    await kube.patch(Environments, ref("switch"), { spec: { runtime: { name, image } } });
    await eventually(async () => {
      const pods = await cluster.recordedPods(namespace, "switch");
      expect(
        pods.filter(({ metadata }) => (metadata.annotations?.[Annotation.runtime] ?? null) !== name),
      ).toEqual([]);
    });
  };
  const during = async () => {
    await switchTo("node", null);
    await cluster.waitForResponse(path, "node crowded");
    await switchTo(null, NODE_IMAGE);
  };
  const { failures, bodies } = await underLoad(summary.router, path, during, 4);
  expect([failures, bodies.filter((body) => body !== "node")]).toEqual([[], ["image", "node crowded"]]);
  await kube.delete(Functions, ref("switch"));
  await kube.delete(Environments, ref("switch"));
});

test("twenty first calls use one pod after a restore, which brings back a pod without its code", async () => {
  const path = await deploy("restored");
  await cluster.call(path);
  const [pod] = await cluster.recordedPods(namespace, "restored");
  const fn = await kube.get(Functions, ref("restored"));
  await kube.delete(Functions, ref("restored"));
  await eventually(async () => expect(await podsOf("restored")).toEqual([]));
  await kube.create(Functions, restored("functions", fn as never) as Fn);
  await kube.create(Pods, restored("pods", pod as never) as FunctionPod);
  await cluster.waitForReason(HttpTriggers, ref("restored"), "RouteAdmitted");
  await expectOnePod("restored", path);
});

test("twenty first calls use one pod after the router and the executor have restarted", async () => {
  const path = await deploy("restarted");
  await cluster.restart(["router", "executor"]);
  await expectOnePod("restarted", path);
});
