import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../../api/kinds.ts";
import { observeFunction } from "../function/observe.ts";
import { Permits, type PermitsOptions } from "./permits.ts";

vi.mock("../function/observe.ts");
afterEach(() => void vi.restoreAllMocks());

const ref = { namespace: "ns", name: "f" };
const STRICT = { "fission.io/concurrency-enforcement": "strict" };
const pod = (uid: string) => ({
  metadata: { name: uid, uid, resourceVersion: "1", labels: { executorType: "newdeploy" } },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});

function permitsFor(annotations: Record<string, string>, uids: string[], inherited: string[] = []) {
  const fn: Fn = {
    metadata: { annotations },
    spec: { environment: {}, package: {}, concurrency: uids.length },
  };
  vi.mocked(observeFunction).mockReturnValue({
    serving: uids.map(pod),
    outdated: [],
    previousExecutorPods: [],
    warm: [],
  });
  const caches = { targets: { get: () => fn }, pods: { all: () => inherited.map(pod) } };
  const permits = new Permits({
    caches,
    scaler: { addDemandSource() {} },
    leaderSignal: new AbortController().signal,
  } as unknown as PermitsOptions);
  const outcomes: unknown[] = [];
  const acquire = (...avoid: string[]) => {
    const permit = new AbortController();
    permits.acquire(ref, avoid, permit.signal).then(
      ({ metadata }) => outcomes.push(metadata.uid),
      ({ status }: { status: number }) => outcomes.push(status),
    );
    return permit;
  };
  const settled = () => new Promise(setImmediate).then(() => outcomes);
  return { permits, acquire, settled };
}

test("a released permit goes to the next request in the queue", async () => {
  const { acquire, settled } = permitsFor(STRICT, ["a"]);
  const [first] = [acquire(), acquire()];
  expect(await settled()).toEqual(["a"]);
  first.abort();
  expect(await settled()).toEqual(["a", "a"]);
});

test("a pod that the router cannot reach is skipped", async () => {
  const { acquire, settled } = permitsFor(STRICT, ["a", "b"]);
  acquire("a");
  expect(await settled()).toEqual(["b"]);
});

test("a function that is not strict in the executor's cache gets no permits", async () => {
  const { acquire, settled } = permitsFor({}, ["a"]);
  acquire();
  acquire();
  expect(await settled()).toEqual([429, 429]);
});

test("the previous leader's pods are used once all routers report them idle, or once their requests must have timed out", async () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const { permits, acquire, settled } = permitsFor(STRICT, ["a", "b"], ["a", "b"]);
  const reportUsage = (complete: boolean) =>
    permits.onRouterUsage({ inFlight: new Set(["a"]), stuck: new Set(), complete });
  acquire();
  acquire();
  reportUsage(false);
  expect(await settled()).toEqual([]);
  reportUsage(true);
  expect(await settled()).toEqual(["b"]);
  clock.mockReturnValue(61_000);
  reportUsage(true);
  expect(await settled()).toEqual(["b", "a"]);
});
