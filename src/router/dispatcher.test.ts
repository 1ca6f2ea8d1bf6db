import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../api/kinds.ts";
import { Backend } from "./backend.ts";
import { Dispatcher } from "./dispatcher.ts";
import type { Failure } from "./failures.ts";

afterEach(() => void vi.restoreAllMocks());

function dispatching(spec: Partial<Fn["spec"]> = {}) {
  const asks: { pods: number; signal: AbortSignal; answer: (failure: Failure) => void }[] = [];
  const outcomes: string[] = [];
  const fn = {
    metadata: { namespace: "ns", name: "f", uid: "f", resourceVersion: "1" },
    spec: { environment: {}, package: {}, ...spec },
  };
  const dispatcher = new Dispatcher(
    fn,
    ({ pods }, signal) => new Promise((answer) => asks.push({ pods, signal, answer })),
  );
  return {
    dispatcher,
    asks,
    outcomes,
    open: () => asks.filter(({ signal }) => !signal.aborted).map(({ pods }) => pods),
    request: (count = 1) => {
      for (let i = 0; i < count; i++)
        dispatcher.acquire({
          grant: ({ uid }) => outcomes.push(uid),
          refuse: ({ reason }) => outcomes.push(reason),
        });
    },
    pod: (uid: string) => {
      const backend = new Backend(uid, "http://127.0.0.1:1");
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
