import { afterEach, expect, test, vi } from "vitest";
import type { Fn } from "../../api/kinds.ts";
import { situationOf } from "../function/observe.ts";
import { Slots, type SlotsOptions } from "./permits.ts";

vi.mock("../function/observe.ts");
afterEach(() => void vi.restoreAllMocks());

const ref = { namespace: "ns", name: "f" };
const STRICT = { "fission.io/concurrency-enforcement": "strict" };
const pod = (uid: string) => ({
  metadata: { name: uid, uid, resourceVersion: "1", labels: { executorType: "newdeploy" } },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});

function slotsFor(annotations: Record<string, string>, uids: string[], inherited: string[] = []) {
  const fn: Fn = {
    metadata: { annotations },
    spec: { environment: {}, package: {}, concurrency: uids.length },
  };
  vi.mocked(situationOf).mockReturnValue({ serving: uids.map(pod), outdated: [], leftover: [], warm: [] });
  const inventory = { functions: { get: () => fn }, pods: { all: () => inherited.map(pod) } };
  const slots = new Slots({
    inventory,
    leaderSignal: new AbortController().signal,
  } as unknown as SlotsOptions);
  const outcomes: unknown[] = [];
  const take = (...avoid: string[]) => {
    const holding = new AbortController();
    slots.take(ref, avoid, holding.signal).then(
      ({ metadata }) => outcomes.push(metadata.uid),
      ({ status }: { status: number }) => outcomes.push(status),
    );
    return holding;
  };
  const settled = () => new Promise(setImmediate).then(() => outcomes);
  return { slots, take, settled };
}

test("a slot goes to the next in line when it is given back", async () => {
  const { take, settled } = slotsFor(STRICT, ["a"]);
  const [first] = [take(), take()];
  expect(await settled()).toEqual(["a"]);
  first.abort();
  expect(await settled()).toEqual(["a", "a"]);
});

test("a pod that the router cannot reach is passed over", async () => {
  const { take, settled } = slotsFor(STRICT, ["a", "b"]);
  take("a");
  expect(await settled()).toEqual(["b"]);
});

test("a function that we do not know as strict has no slots", async () => {
  const { take, settled } = slotsFor({}, ["a"]);
  take();
  take();
  expect(await settled()).toEqual([429, 429]);
});

test("an earlier leader's pods are given out once every router calls them idle, or their requests must have ended", async () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const { slots, take, settled } = slotsFor(STRICT, ["a", "b"], ["a", "b"]);
  const census = (complete: boolean) =>
    slots.sawCensus({ inFlight: new Set(["a"]), stuck: new Set(), complete });
  take();
  take();
  census(false);
  expect(await settled()).toEqual([]);
  census(true);
  expect(await settled()).toEqual(["b"]);
  clock.mockReturnValue(61_000);
  census(true);
  expect(await settled()).toEqual(["b", "a"]);
});
