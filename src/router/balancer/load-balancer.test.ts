import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../../api/kinds.ts";
import { refOf } from "../../kube/objects.ts";
import type { ExecutorResult } from "../executor-client/transport.ts";
import { Backend, EJECTION_MS } from "./backend.ts";
import { LoadBalancer } from "./load-balancer.ts";
import type { RouterFailure } from "../server/failures.ts";

afterEach(() => void vi.restoreAllMocks());

function setUp(spec: Partial<Fn["spec"]> = {}) {
  const scaleRequests: { pods: number; signal: AbortSignal; respond: (failure: RouterFailure) => void }[] =
    [];
  const permits: {
    avoid: string[];
    signal: AbortSignal;
    respond: (result: ExecutorResult<Backend>) => void;
  }[] = [];
  const outcomes: string[] = [];
  const fn = {
    metadata: { namespace: "ns", name: "f", uid: "f", resourceVersion: "1" },
    spec: { environment: {}, package: {}, ...spec },
  };
  const balancer = new LoadBalancer(refOf(fn), fn, {
    requestPods: (_, demand, signal) =>
      new Promise((respond) => scaleRequests.push({ ...demand, signal, respond })),
    requestPermit: (_, avoid, signal) => new Promise((respond) => permits.push({ avoid, signal, respond })),
  });
  return {
    balancer,
    fn,
    scaleRequests,
    permits,
    outcomes,
    open: () => scaleRequests.filter(({ signal }) => !signal.aborted).map(({ pods }) => pods),
    request: (count = 1) => {
      for (let i = 0; i < count; i++)
        balancer.acquire({
          grant: ({ uid }) => outcomes.push(uid),
          reject: ({ reason }) => outcomes.push(reason),
        });
    },
    pod: (uid: string, options?: ConstructorParameters<typeof Backend>[2]) => {
      const backend = new Backend(uid, "http://127.0.0.1:1", options);
      balancer.add(backend);
      return backend;
    },
  };
}

test("100 first requests with a requestsPerPod of 50 ask for two pods", () => {
  const { request, open, pod, outcomes } = setUp({ requestsPerPod: 50 });
  request(100);
  expect(open()).toEqual([1, 2]);
  pod("a");
  expect([outcomes.length, open()]).toEqual([50, [2]]);
});

test("scale requests are closed when the existing pod has emptied the queue", () => {
  const { balancer, request, open, pod } = setUp();
  const backend = pod("a");
  request(3);
  expect(open()).toEqual([2, 3]);
  balancer.release(backend);
  balancer.release(backend);
  expect(open()).toEqual([]);
});

test("a pod that is added again while it still has a request gets no second request", () => {
  const { balancer, request, pod, outcomes } = setUp();
  const before = pod("a");
  request();
  balancer.remove(before);
  pod("a", { draining: [before] });
  request();
  expect(outcomes).toEqual(["a"]);
  balancer.release(before);
  expect(outcomes).toEqual(["a", "a"]);
});

test("at its concurrency a function queues, and then rejects", () => {
  const { request, open, pod, outcomes } = setUp({ concurrency: 1 });
  pod("a");
  request(2002);
  expect([outcomes, open()]).toEqual([["a", "capacity_exceeded"], []]);
});

test("a failed start rejects the queue only when there is no pod to serve it", async () => {
  const [cold, warm] = [setUp(), setUp()];
  warm.pod("a");
  for (const { request, scaleRequests } of [cold, warm]) {
    request(2);
    scaleRequests[0]!.respond({ reason: "specialization_failed" });
  }
  await vi.waitFor(() => expect(cold.outcomes).toEqual(["specialization_failed", "specialization_failed"]));
  expect(warm.outcomes).toEqual(["a"]);
});

test("an executor that fails during a slow start is asked again, and the queue is rejected only after 30 s", async () => {
  const { request, scaleRequests, outcomes } = setUp();
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  request();
  clock.mockReturnValue(100_000);
  scaleRequests[0]!.respond({ reason: "executor_unavailable" });
  await vi.waitFor(() => expect(scaleRequests).toHaveLength(2));
  expect(outcomes).toEqual([]);

  clock.mockReturnValue(131_000);
  scaleRequests[1]!.respond({ reason: "executor_unavailable" });
  await vi.waitFor(() => expect(outcomes).toEqual(["executor_unavailable"]));
});

test.each(["eject", "deprioritize"] as const)("after %s, another pod gets the requests", (penalty) => {
  const { balancer, request, pod, outcomes } = setUp();
  const [first] = [pod("a"), pod("b")];
  balancer[penalty](first);
  request();
  expect(outcomes).toEqual(["b"]);
});

test("a pod that could not be reached is afterwards used only when the others are full", () => {
  const { balancer, request, pod, outcomes } = setUp();
  const [unreachable] = [pod("a"), pod("b")];
  balancer.eject(unreachable);
  vi.spyOn(performance, "now").mockReturnValue(performance.now() + EJECTION_MS + 1);
  request(2);
  expect(outcomes).toEqual(["b", "a"]);
});

test("a Deployment is asked for one pod however long the queue is, and its pods share the load evenly", () => {
  const { request, open, pod, outcomes } = setUp({
    InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } },
  });
  request(10);
  expect(open()).toEqual([1]);
  pod("a", { unlimitedConcurrency: true });
  pod("b", { unlimitedConcurrency: true });
  request(20);
  expect([outcomes.filter((uid) => uid === "a").length, outcomes.length, open()]).toEqual([15, 30, []]);
});

test("with a central limit, a request waits for its permit and keeps it until it ends", async () => {
  const { balancer, request, pod, outcomes, permits, open } = setUp({ onceOnly: true });
  const backend = pod("a");
  request(2);
  expect([outcomes, permits.length, open()]).toEqual([[], 2, []]);

  permits[1]!.respond({ ok: true, value: backend });
  await vi.waitFor(() => expect(outcomes).toEqual(["a"]));
  expect(permits.map(({ signal }) => signal.aborted)).toEqual([false, false]);
  balancer.release(backend);
  expect(permits.map(({ signal }) => signal.aborted)).toEqual([false, true]);

  permits[0]!.respond({ ok: false, failure: { reason: "specialization_failed" } });
  await vi.waitFor(() => expect(outcomes).toEqual(["a", "specialization_failed"]));
});

test("a budget error for a onceOnly function rejects only one request", async () => {
  const { request, pod, outcomes, permits } = setUp({ onceOnly: true });
  request(2);
  permits[1]!.respond({ ok: false, failure: { reason: "budget_exceeded" } });
  await vi.waitFor(() => expect(outcomes).toEqual(["budget_exceeded"]));
  permits[0]!.respond({ ok: true, value: pod("a") });
  await vi.waitFor(() => expect(outcomes).toEqual(["budget_exceeded", "a"]));
});

test("the executor is told which pods cannot be reached", () => {
  const { balancer, request, pod, permits } = setUp({ onceOnly: true });
  pod("a");
  balancer.eject(pod("b"));
  request();
  expect(permits[0]!.avoid).toEqual(["b"]);
});

test("a change from a central to a local limit closes the permit requests, and returns granted permits later", async () => {
  const { balancer, fn, request, pod, outcomes, permits, open } = setUp({ onceOnly: true });
  const backend = pod("a");
  request(2);
  permits[0]!.respond({ ok: true, value: backend });
  await vi.waitFor(() => expect(outcomes).toEqual(["a"]));

  balancer.update({ ...fn, spec: { ...fn.spec, onceOnly: false } });
  expect([permits.map(({ signal }) => signal.aborted), open()]).toEqual([[false, true], [2]]);
  balancer.release(backend);
  expect([permits[0]!.signal.aborted, outcomes, open()]).toEqual([true, ["a", "a"], []]);
});

const BUILT_IN = { hasBuiltInRuntime: true };

test.each<[string, Partial<Fn["spec"]>, boolean[], number, number[], object[]]>([
  [
    "no pod: the executor corrects the count",
    {},
    [],
    2,
    [],
    [1, 2].map((pods) => ({ pods, existingPods: 0 })),
  ],
  ["no pod and a setting", { requestsPerPod: 1 }, [], 2, [], [{ pods: 1 }, { pods: 2 }]],
  ["a built-in runtime", {}, [true], 101, [50], [{ pods: 2 }, { pods: 3 }]],
  ["a built-in runtime and 0", { requestsPerPod: 0 }, [true], 50, [50], []],
  ["a built-in runtime and 1", { requestsPerPod: 1 }, [true], 2, [1], [{ pods: 2 }]],
  ["an image", {}, [false], 2, [1], [{ pods: 2, existingPods: 1 }]],
  ["an Environment that switches", {}, [false, true, false], 53, [1, 50, 1], [{ pods: 4, existingPods: 3 }]],
])("requests per pod with %s", (_, ...row) => {
  const [spec, areBuiltIn, requests, inFlight, demands] = row;
  const { request, pod, scaleRequests } = setUp(spec);
  const backends = areBuiltIn.map((hasBuiltInRuntime, i) => pod(String(i), { hasBuiltInRuntime }));
  request(requests);
  expect(backends.map((each) => each.inFlight)).toEqual(inFlight);
  expect(scaleRequests.map(({ signal: _, respond: __, ...demand }) => demand)).toEqual(demands);
});

test("the first pod of a built-in runtime takes the queue, and the other scale requests are closed", () => {
  const { request, pod, open, outcomes } = setUp();
  request(20);
  expect(open()).toHaveLength(16);
  pod("a", BUILT_IN);
  expect([outcomes.length, open()]).toEqual([20, []]);
});

test("a repeated scale request is not corrected once the router knows the runtime", async () => {
  const { request, pod, scaleRequests } = setUp();
  request(60);
  pod("a", BUILT_IN);
  scaleRequests[1]!.respond({ reason: "capacity_exceeded" });
  await vi.waitFor(() => expect(scaleRequests).toHaveLength(17));
  expect([scaleRequests[16]!.pods, "existingPods" in scaleRequests[16]!]).toEqual([2, false]);
});
