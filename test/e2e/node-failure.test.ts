/** Drains the second node, and then disconnects it, while it runs function pods. */

import { beforeAll, expect, onTestFinished, test } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { messageOf } from "../../src/base/errors.ts";
import { MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import type { DeployOptions } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { request } from "../support/load.ts";
import {
  callOnceRouted,
  cluster,
  waitForControlPlane,
  installChart,
  RECOMMENDED,
  underLoad,
} from "./fixtures.ts";
import { NODE_1, NODE_2 } from "./node/config.ts";
import { cutLink } from "./node/namespaces.ts";
import { originOf } from "./node/services.ts";

const { kube } = cluster;

/** How soon requests must fail over. Kubernetes takes much longer to mark the node as not ready. */
const FAILOVER_MS = 15 * SECOND;

/**
 * Returns a function that responds with a word and its pod's name. It is slow, so that requests are always in
 * flight.
 */
const respondingWith = (word: string) => `module.exports = async () => {
  await new Promise((resolve) => setTimeout(resolve, 20));
  return { status: 200, body: "${word} " + process.env.HOSTNAME };
};`;

async function nodesOf(namespace: string, labelSelector?: string): Promise<string[]> {
  return [
    ...new Set((await cluster.pods(namespace, labelSelector)).map(({ spec }) => spec!.nodeName!)),
  ].sort();
}

const secondNodeIsReady = async () =>
  (await cluster.kubectl(
    `get node ${NODE_2.name} -o`,
    'jsonpath={.status.conditions[?(@.type=="Ready")].status}',
  )) === "True";

/**
 * Creates a tenant whose pool and function pods are all on the second node, and returns its functions' paths.
 */
async function deployOnSecondNode(
  namespace: string,
  functions: Record<string, DeployOptions>,
): Promise<string[]> {
  await cluster.tenant(namespace);
  await cluster.kubectl(`cordon ${NODE_1.name}`);
  const environments = new Set(Object.values(functions).map(({ env = "node" }) => env));
  for (const name of environments) await cluster.environment(namespace, name, { poolsize: 3 });
  const paths = [];
  for (const [name, deployment] of Object.entries(functions)) {
    paths.push(await cluster.deploy(namespace, name, respondingWith("old"), deployment));
    expect((await callOnceRouted(paths.at(-1)!)).status).toBe(200);
    await cluster.recordedPods(namespace, name);
  }
  for (const name of environments) await cluster.warmPods(namespace, name, 3);
  await cluster.kubectl(`uncordon ${NODE_1.name}`);
  expect(await nodesOf(namespace)).toEqual([NODE_2.name]);
  return paths;
}

/** Sends five requests a second until it is stopped, without waiting for earlier responses. */
function startRequests(origin: string, path: string) {
  const calls: { path: string; sentAt: number; answeredAt?: number; status?: number; text?: string }[] = [];
  let until = performance.now() + 5 * MINUTE;
  void (async () => {
    for (; performance.now() < until; await sleepOrAbort(200)) {
      const call = { path, sentAt: performance.now() };
      calls.push(call);
      void request(origin, path, {}, 5 * MINUTE)
        .catch((error: unknown) => ({ status: 0, text: messageOf(error) }))
        .then(({ status, text }) => Object.assign(call, { status, text, answeredAt: performance.now() }));
    }
  })();
  return { calls, stop: () => void (until = 0) };
}

beforeAll(() => installChart(`${RECOMMENDED} --create-namespace`));

test("draining a node fails no request", async () => {
  const namespace = "drained";
  const paths = await deployOnSecondNode(namespace, {
    pooled: { spec: { requestsPerPod: 50 } },
    deployed: { spec: runBy("newdeploy") },
  });
  for (const component of ["router", "executor"])
    expect(await nodesOf("cladding", `svc=${component}`)).toEqual([NODE_1.name, NODE_2.name]);

  const load = await underLoad(paths, async () => {
    await cluster.kubectl(`drain ${NODE_2.name} --delete-emptydir-data --timeout 3m`);
    await waitForControlPlane();
  });
  expect(load.failures).toEqual([]);
  expect([await nodesOf(namespace), await nodesOf("cladding")]).toEqual([[NODE_1.name], [NODE_1.name]]);
  await cluster.clad(`tenant disable -n ${namespace} --force`);
});

test("when a node is disconnected, requests fail over, and nothing is lost when it returns", async () => {
  // Move the components to the first node. A disconnected router would stay in its Service until the node is
  // marked as not ready.
  await cluster.kubectl(`drain ${NODE_2.name} --delete-emptydir-data --timeout 3m`);
  await waitForControlPlane();
  await cluster.kubectl(`uncordon ${NODE_2.name}`);

  const namespace = "cut-off";
  // The timeout lets requests in flight wait until the node is reconnected.
  const longTimeout = { functionTimeout: 240 };
  // Use two Environments. Otherwise the many pods that `single` needs would use up the unreachable pool pods.
  const functions = {
    single: { env: "first", spec: longTimeout },
    shared: { env: "second", spec: { ...longTimeout, requestsPerPod: 50 } },
    idle: { env: "first", spec: { retainPods: 1 } },
    updated: { env: "first", spec: { retainPods: 1 } },
  };
  const [single = "", shared = "", idle = "", updated = ""] = await deployOnSecondNode(namespace, functions);
  for (const name of ["first", "second"]) {
    await kube.patch(Environments, { namespace, name }, { spec: { poolsize: 5 } });
    await cluster.warmPods(namespace, name, 5);
    expect(await nodesOf(namespace, `environmentName=${name}`)).toEqual([NODE_1.name, NODE_2.name]);
  }
  const { text: idleResponse } = await cluster.call(idle);
  const components = await cluster.podAndContainerIds("cladding");

  const router = await originOf(kube, { namespace: "cladding", name: "router" });
  const loads = [single, shared].map((path) => startRequests(router, path));
  onTestFinished(() => loads.forEach(({ stop }) => stop()));
  await eventually(() => expect(loads[0]!.calls.length).toBeGreaterThan(5));
  const restoreLink = await cutLink();
  const cutAt = performance.now();

  for (const { calls } of loads) {
    const first = await eventually(() => {
      const answered = calls.find(({ sentAt, answeredAt }) => sentAt > cutAt && answeredAt);
      expect(answered).toBeDefined();
      return answered!;
    });
    console.log(`${first.path} answered again ${Math.round(first.answeredAt! - cutAt)} ms after the cut.`);
    expect(first.status, first.text).toBe(200);
    expect(first.answeredAt! - cutAt).toBeLessThan(FAILOVER_MS);
  }
  expect(await secondNodeIsReady()).toBe(true);

  const literal = btoa(respondingWith("new"));
  await kube.patch(Packages, { namespace, name: "updated" }, { spec: { deployment: { literal } } });
  await eventually(async () => expect(await secondNodeIsReady()).toBe(false));
  const later = loads.flatMap(({ calls }) => calls).filter(({ sentAt }) => sentAt > cutAt + FAILOVER_MS);
  await eventually(() => expect(later.filter(({ status }) => status !== 200)).toEqual([]), FAILOVER_MS);
  expect(later.length).toBeGreaterThan(50);

  await restoreLink();
  await eventually(async () => expect(await secondNodeIsReady()).toBe(true));
  loads.forEach(({ stop }) => stop());
  const all = loads.flatMap(({ calls }) => calls);
  await eventually(() => expect(all.filter(({ answeredAt }) => !answeredAt)).toEqual([]));
  expect(all.filter(({ status }) => status !== 200)).toEqual([]);

  await eventually(async () => {
    const unsettled = (await cluster.pods(namespace)).filter(
      (pod) => !isReady(pod) || pod.metadata.deletionTimestamp,
    );
    expect(unsettled.map(({ metadata }) => metadata.name)).toEqual([]);
  });
  for (const name of ["first", "second"]) await cluster.warmPods(namespace, name, 5);
  for (const name of Object.keys(functions))
    await cluster.waitForReason(Functions, { namespace, name }, "Available");
  expect((await cluster.call(idle)).text).toBe(idleResponse);
  expect((await cluster.call(updated)).text).toMatch(/^new /);
  expect(await cluster.podAndContainerIds("cladding")).toEqual(components);
});
