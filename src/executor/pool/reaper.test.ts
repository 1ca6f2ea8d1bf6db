import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Pod } from "kubernetes-types/core/v1.js";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { PodUsageRequest } from "../../api/protocol.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Inventory } from "../cache/informers.ts";
import { PodActions } from "./pod-lifecycle.ts";
import { reap, type Reaper } from "./reaper.ts";
import { Usage } from "../scaling/idle-tracker.ts";

const running = (ready: boolean) => ({
  conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
  containerStatuses: [{ name: "main", containerID: "c", state: { running: {} } }],
});

const pod = {
  metadata: {
    namespace: "ns",
    name: "pod",
    uid: "pod",
    labels: { [Label.executorType]: "poolmgr", [Label.functionName]: "f", [Label.served]: "true" },
    annotations: { [Annotation.specializedFor]: "pod/c" },
  },
  status: running(true),
} as unknown as FunctionPod;

/** One pod of one function. Gives the times until which it was told to drain. */
function install(spec: object, context: object = {}) {
  const drains: number[] = [];
  const tenants = { tenantOf: () => "ns", phaseOf: () => "active", get: () => undefined };
  const inventory = {
    tenants,
    knows: () => true,
    replicasIn: () => 0,
    pods: { all: () => [pod] },
    functions: { get: () => ({ metadata: {}, spec }) },
  } as unknown as Inventory;
  const patch = (_: unknown, __: unknown, { metadata }: FunctionPod) =>
    Promise.resolve(void drains.push(Date.parse(metadata.annotations![Annotation.drainUntil]!)));
  const keyed = { tenants, kube: { patch }, ...context } as unknown as KeyedContext;
  return { inventory, keyed, drains, actions: new PodActions(keyed, inventory) };
}

test.each([
  [{ functionTimeout: 60 }, 70],
  [{ streaming: { maxDurationSeconds: 3600 } }, 3610],
  [{ streaming: {} }, 86_410],
])("a pod of %j may be deleted without the routers' word after %i s", async (spec, seconds) => {
  const { actions, drains } = install(spec);
  await actions.retire(pod, new AbortController().signal);
  expect((drains[0]! - Date.now()) / 1000).toBeCloseTo(seconds, -1);
});

test("a pod is not idle while a router in service is silent, and is once that has left service", async () => {
  const windows: number[] = [];
  const router = createServer((request, response) => {
    void text(request).then((body) => {
      windows.push((JSON.parse(body) as PodUsageRequest).windowMs);
      response.end(JSON.stringify({ inFlight: [], used: [], stuck: [] }));
    });
  }).listen(0, "127.0.0.1");
  await new Promise((resolve) => router.once("listening", resolve));
  const origin = `http://127.0.0.1:${(router.address() as AddressInfo).port}`;
  const routers = ["heard", "silent"].map((name) => ({
    metadata: { name, labels: { [Label.component]: "router" } },
    status: running(true),
  }));
  const addresses = { pod: ({ metadata }: Pod) => (metadata?.name === "heard" ? origin : undefined) };
  const { inventory, keyed, actions, drains } = install({ idletimeout: 1 }, { addresses });
  const usage = new Usage(keyed, { all: () => routers } as unknown as Cache<Pod>);
  const leaderSignal = new AbortController();
  onTestFinished(() => {
    leaderSignal.abort();
    router.close();
  });
  void reap(
    { inventory, actions, usage, slots: { sawCensus() {} } } as unknown as Reaper,
    leaderSignal.signal,
  );

  await sleepOrAbort(3500);
  expect(drains).toEqual([]);
  // Once it answers, it must tell of all the time that it has missed.
  await eventually(() => expect(windows.at(-1)).toBeGreaterThan(3000));
  routers[1]!.status = running(false);
  await eventually(() => expect(drains).not.toEqual([]));
});
