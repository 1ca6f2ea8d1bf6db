import { expect, onTestFinished, test, vi } from "vitest";
import { observeFunction } from "../function/observe.ts";
import type { FunctionState } from "../function/types.ts";
import { Scaler, type ScalerOptions } from "./scaler.ts";

vi.mock("../function/observe.ts");

const target = { namespace: "ns", name: "f" };

/**
 * Sets up a pooled function with no pod. `warm` can be filled later, and `started` collects the pods that
 * start.
 */
function setUp() {
  const resolved = {
    fn: { metadata: target, spec: { environment: {} } },
    env: { metadata: {}, spec: { runtime: {} } },
    revision: "r",
  };
  const [warm, started] = [[] as object[], [] as object[]];
  const observed = { resolved, warm, serving: [], outdated: [], previousExecutorPods: [] };
  vi.mocked(observeFunction).mockReturnValue(observed as unknown as FunctionState);
  const leader = new AbortController();
  onTestFinished(() => leader.abort());
  const scaler = new Scaler({
    caches: {
      targets: { get: () => resolved.fn },
      versionsInUse: { hold: () => undefined },
      loads: { expireFallbackFailure: () => false },
      deploymentsOf: () => [],
      sleeping: { wake: () => undefined },
    },
    poolSizes: { recordUse: () => undefined },
    provisioner: { podsOf: () => 0, settings: {} },
    budget: { freePods: () => Infinity },
    specializer: { run: (pod: object) => new Promise(() => started.push(pod)) },
    leaderSignal: leader.signal,
  } as unknown as ScalerOptions);
  return { scaler, leader, warm, started };
}

test.each([
  [false, 1],
  [true, 0],
])(
  "a demand source is updated before the decision: if it withdraws (%s), %i pods start",
  (withdraws, count) => {
    const { scaler, warm, started } = setUp();
    const demand = new AbortController();
    scaler.addDemandSource(() => withdraws && demand.abort());
    scaler.ensure(target, { pods: 1 }, demand.signal).catch(() => undefined);
    warm.push({ metadata: { uid: "w" } });
    scaler.reconcile(target);
    expect(started).toHaveLength(count);
  },
);

test("each version has its own requests, and all fail when the leadership ends", async () => {
  const { scaler, leader } = setUp();
  const request = scaler.ensure({ ...target, name: "f:f-v2" }, { pods: 1 }, new AbortController().signal);
  expect([scaler.hasRequests(target), scaler.hasRequests({ ...target, name: "f:f-v2" })]).toEqual([
    false,
    true,
  ]);
  leader.abort();
  await expect(request).rejects.toMatchObject({ status: 503 });
});
