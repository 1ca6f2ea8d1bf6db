import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../../api/kinds.ts";
import { Backend } from "./backend.ts";
import { Dispatcher } from "./load-balancer.ts";
import type { Failure } from "../server/errors.ts";

afterEach(() => void vi.restoreAllMocks());

function dispatching(spec: Partial<Fn["spec"]> = {}) {
  const asks: { pods: number; signal: AbortSignal; answer: (failure: Failure) => void }[] = [];
  const slots: { avoid: string[]; signal: AbortSignal; answer: (outcome: Failure | Backend) => void }[] = [];
  const outcomes: string[] = [];
  const fn = {
    metadata: { namespace: "ns", name: "f", uid: "f", resourceVersion: "1" },
    spec: { environment: {}, package: {}, ...spec },
  };
  const dispatcher = new Dispatcher(fn, {
    askForPods: (_, pods, signal) => new Promise((answer) => asks.push({ pods, signal, answer })),
    askForSlot: (_, avoid, signal) => new Promise((answer) => slots.push({ avoid, signal, answer })),
  });
  return {
    dispatcher,
    asks,
    slots,
    outcomes,
    open: () => asks.filter(({ signal }) => !signal.aborted).map(({ pods }) => pods),
    request: (count = 1) => {
      for (let i = 0; i < count; i++)
        dispatcher.acquire({
          grant: ({ uid }) => outcomes.push(uid),
          refuse: ({ reason }) => outcomes.push(reason),
        });
    },
    pod: (uid: string, takesAny = false) => {
      const backend = new Backend(uid, "http://127.0.0.1:1", takesAny);
      dispatcher.add(backend);
      return backend;
    },
  };
}

test("a hundred first calls at fifty a pod ask for two pods", () => {
  const { request, open, pod, outcomes } = dispatching({ requestsPerPod: 50 });
  request(100);
  expect(open()).toEqual([1, 2]);
  pod("a");
  expect([outcomes.length, open()]).toEqual([50, [2]]);
});

test("demand is withdrawn when the line has cleared by itself", () => {
  const { dispatcher, request, open, pod } = dispatching();
  const backend = pod("a");
  request(3);
  expect(open()).toEqual([2, 3]);
  dispatcher.release(backend);
  dispatcher.release(backend);
  expect(open()).toEqual([]);
});

test("a pod that comes back with a request still in it takes no second one", () => {
  const { dispatcher, request, pod, outcomes } = dispatching();
  const before = pod("a");
  request();
  dispatcher.remove(before);
  pod("a").earlier = [before];
  request();
  expect(outcomes).toEqual(["a"]);
  dispatcher.release(before);
  expect(outcomes).toEqual(["a", "a"]);
});

test("at its concurrency a function queues, and then refuses", () => {
  const { request, open, pod, outcomes } = dispatching({ concurrency: 1 });
  pod("a");
  request(2002);
  expect([outcomes, open()]).toEqual([["a", "capacity_exceeded"], []]);
});

test("a failed start fails the line only when there is no pod to serve it", async () => {
  const [cold, warm] = [dispatching(), dispatching()];
  warm.pod("a");
  for (const { request, asks } of [cold, warm]) {
    request(2);
    asks[0]!.answer({ reason: "specialization_failed" });
  }
  await vi.waitFor(() => expect(cold.outcomes).toEqual(["specialization_failed", "specialization_failed"]));
  expect(warm.outcomes).toEqual(["a"]);
});

test("an executor that goes away during a slow start is asked again, and given up on only later", async () => {
  const { request, asks, outcomes } = dispatching();
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  request();
  clock.mockReturnValue(100_000);
  asks[0]!.answer({ reason: "executor_unavailable" });
  await vi.waitFor(() => expect(asks).toHaveLength(2));
  expect(outcomes).toEqual([]);

  clock.mockReturnValue(131_000);
  asks[1]!.answer({ reason: "executor_unavailable" });
  await vi.waitFor(() => expect(outcomes).toEqual(["executor_unavailable"]));
});

test.each(["shun", "demote"] as const)("after %s, another pod gets the requests", (penalty) => {
  const { dispatcher, request, pod, outcomes } = dispatching();
  const [first] = [pod("a"), pod("b")];
  dispatcher[penalty](first);
  request();
  expect(outcomes).toEqual(["b"]);
});

test("a pod that could not be reached is afterwards used only when the others are full", () => {
  const { dispatcher, request, pod, outcomes } = dispatching();
  const [unreachable] = [pod("a"), pod("b")];
  dispatcher.shun(unreachable);
  vi.spyOn(performance, "now").mockReturnValue(unreachable.shunnedUntil + 1);
  request(2);
  expect(outcomes).toEqual(["b", "a"]);
});

test("a Deployment is asked for one pod however long the line, and its pods share the load evenly", () => {
  const { request, open, pod, outcomes } = dispatching({
    InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } },
  });
  request(10);
  expect(open()).toEqual([1]);
  pod("a", true);
  pod("b", true);
  request(20);
  expect([outcomes.filter((uid) => uid === "a").length, outcomes.length, open()]).toEqual([15, 30, []]);
});

test("where the executor counts, a request waits for its slot and holds it to the end", async () => {
  const { dispatcher, request, pod, outcomes, slots, open } = dispatching({ onceOnly: true });
  const backend = pod("a");
  request(2);
  expect([outcomes, slots.length, open()]).toEqual([[], 2, []]);

  slots[1]!.answer(backend);
  await vi.waitFor(() => expect(outcomes).toEqual(["a"]));
  expect(slots.map(({ signal }) => signal.aborted)).toEqual([false, false]);
  dispatcher.release(backend);
  expect(slots.map(({ signal }) => signal.aborted)).toEqual([false, true]);

  slots[0]!.answer({ reason: "specialization_failed" });
  await vi.waitFor(() => expect(outcomes).toEqual(["a", "specialization_failed"]));
});

test("a onceOnly call that finds no room takes no other call with it", async () => {
  const { request, pod, outcomes, slots } = dispatching({ onceOnly: true });
  request(2);
  slots[1]!.answer({ reason: "budget_exceeded" });
  await vi.waitFor(() => expect(outcomes).toEqual(["budget_exceeded"]));
  slots[0]!.answer(pod("a"));
  await vi.waitFor(() => expect(outcomes).toEqual(["budget_exceeded", "a"]));
});

test("the executor is told which pods cannot be reached", () => {
  const { dispatcher, request, pod, slots } = dispatching({ onceOnly: true });
  pod("a");
  dispatcher.shun(pod("b"));
  request();
  expect(slots[0]!.avoid).toEqual(["b"]);
});
