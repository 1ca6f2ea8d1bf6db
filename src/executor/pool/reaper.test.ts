import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Pod } from "kubernetes-types/core/v1.js";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { PodUsageRequest } from "../../api/protocol.ts";
import { stdoutLogger } from "../../base/log.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { PodLifecycle } from "./pod-lifecycle.ts";
import { runReaper, type ReaperDeps } from "./reaper.ts";
import { IdleTracker } from "../scaling/idle-tracker.ts";
import { PodBudget } from "../scaling/pod-budget.ts";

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

/** Sets up one pod of one function. `drains` collects the `drain-until` times that are written to the pod. */
function install(spec: object, context: object = {}) {
  const drains: number[] = [];
  const tenants = { tenantOf: () => "ns", phaseOf: () => "active", get: () => undefined };
  const caches = {
    tenants,
    hasSynced: () => true,
    aliases: { all: () => [] },
    pods: { all: () => [pod], workersIn: () => [] },
    targets: { get: () => ({ metadata: {}, spec }) },
  } as unknown as ExecutorCaches;
  const patch = (_: unknown, __: unknown, { metadata }: FunctionPod) =>
    Promise.resolve(void drains.push(Date.parse(metadata.annotations![Annotation.drainUntil]!)));
  const keyed = { tenants, kube: { patch }, ...context } as unknown as KeyedContext;
  return { caches, keyed, drains, lifecycle: new PodLifecycle(keyed.kube, caches, {} as never) };
}

test.each([
  [{ functionTimeout: 60 }, 70],
  [{ streaming: { maxDurationSeconds: 3600 } }, 3610],
  [{ streaming: {} }, 86_410],
])("a pod of %j may be deleted without the routers' confirmation after %i s", async (spec, seconds) => {
  const { lifecycle, drains } = install(spec);
  await lifecycle.retire(pod, new AbortController().signal);
  expect((drains[0]! - Date.now()) / 1000).toBeCloseTo(seconds, -1);
});

test("a pod is not idle while a ready router does not respond, and is idle once that router is not ready", async () => {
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
  const { caches, keyed, lifecycle, drains } = install({ idletimeout: 1 }, { addresses });
  const idleTracker = new IdleTracker(keyed, { all: () => routers } as unknown as Cache<Pod>);
  const leader = new AbortController();
  onTestFinished(() => {
    leader.abort();
    router.close();
  });
  const others = {
    warmUps: { targets: () => [] },
    permits: { onRouterUsage() {} },
    budget: new PodBudget(caches),
    log: stdoutLogger,
  };
  void runReaper({ caches, lifecycle, idleTracker, ...others } as unknown as ReaperDeps, leader.signal);

  await sleepOrAbort(3500);
  expect(drains).toEqual([]);
  // When that router responds again, its report must cover all the time that it has missed.
  await eventually(() => expect(windows.at(-1)).toBeGreaterThan(3000));
  routers[1]!.status = running(false);
  await eventually(() => expect(drains).not.toEqual([]));
});

test.each([
  ["an image", undefined, 60, 70, 3],
  ["a built-in runtime", "node", 60, 70, 60],
  ["a built-in runtime with a long timeout", "node", 3600, 3610, 300],
  ["a built-in runtime that must stop earlier", "node", 60, 20.9, 20],
  ["a built-in runtime that is overdue", "node", 60, -1, 3],
])("the grace period of a drained pod of %s", async (_, runtime, functionTimeout, secondsLeft, seconds) => {
  const deletions: unknown[] = [];
  const kube = { delete: (_: unknown, __: unknown, options: object) => deletions.push(options) };
  const drainUntil = new Date(Date.now() + secondsLeft * 1000).toISOString();
  const annotations = {
    [Annotation.drainUntil]: drainUntil,
    ...(runtime && { [Annotation.runtime]: runtime }),
  };
  const { lifecycle } = install({ functionTimeout }, { kube });
  await lifecycle.delete(
    { ...pod, metadata: { ...pod.metadata, annotations } },
    new AbortController().signal,
  );
  expect(deletions).toMatchObject([{ gracePeriodSeconds: seconds }]);
});
