import fc from "fast-check";
import { expect, test } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { MIB } from "../../base/streams.ts";
import { freeWorkers, isBusy, podToEmpty, workerToMove, type PackedPod } from "./room.ts";

type Given = [fn: string, mib: number, cores?: number];

const named = (name: string) =>
  ({ metadata: { name, uid: name, labels: { [Label.functionName]: name } } }) as unknown as FunctionPod;
const podWith = (name: string, ...workers: Given[]): PackedPod => ({
  pod: named(name),
  workers: workers.map(([fn, mib, cpuCores = 0]) => ({
    worker: named(fn),
    usage: { memoryBytes: mib * MIB, cpuCores },
  })),
});
const limitedTo = (limits: object = {}) => ({ spec: { resources: { limits } } }) as Environment;

test.each<[string, Given[], object, number]>([
  ["an empty pod with no limit", [], {}, 40],
  ["an empty pod that is too small", [], { memory: "16Mi" }, 1],
  ["a pod with a large worker", [["a", 250]], { memory: "512Mi" }, 2],
  ["a full pod", [["a", 330]], { memory: "512Mi" }, 0],
])("%s has room for the right number of workers", (_, workers, limits, free) => {
  expect(freeWorkers(podWith("pod", ...workers), limitedTo(limits))).toBe(free);
});

test.each<[string, Given[], object, string | undefined]>([
  [
    "the largest, if memory is used up",
    [
      ["a", 50],
      ["b", 350],
    ],
    { memory: "512Mi" },
    "b",
  ],
  ["none, if it is the only one", [["a", 500]], { memory: "512Mi" }, undefined],
  [
    "the busiest, if the CPU limit is used up",
    [
      ["a", 20, 0.3],
      ["b", 50, 0.15],
    ],
    { cpu: "500m" },
    "a",
  ],
  [
    "none, if the others use no CPU",
    [
      ["a", 20, 0.5],
      ["b", 50],
    ],
    { cpu: "500m" },
    undefined,
  ],
  [
    "none, if there is no CPU limit",
    [
      ["a", 20, 1],
      ["b", 20, 1],
    ],
    {},
    undefined,
  ],
])("the worker that moves is %s", (_, workers, limits, moved) => {
  expect(workerToMove(podWith("pod", ...workers), limitedTo(limits))?.metadata.name).toBe(moved);
});

test("the smaller of two pods is emptied, unless a function runs in both", () => {
  const large = podWith("large", ["a", 20], ["b", 20]);
  expect(podToEmpty([large, podWith("small", ["c", 20])], limitedTo())?.metadata.name).toBe("small");
  expect(podToEmpty([large, podWith("small", ["a", 20])], limitedTo())).toBeUndefined();
});

test("after two pods have been merged, no worker moves out again and there is still room", () => {
  const workers = (prefix: string) =>
    fc
      .array(fc.tuple(fc.integer({ min: 10, max: 150 }), fc.double({ min: 0, max: 0.2, noNaN: true })), {
        minLength: 1,
        maxLength: 4,
      })
      .map((all) => all.map(([mib, cores], i): Given => [`${prefix}${i}`, mib, cores]));
  const env = limitedTo({ memory: "1Gi", cpu: "1" });
  const property = fc.property(workers("a"), workers("b"), (first, second) => {
    fc.pre(podToEmpty([podWith("one", ...first), podWith("two", ...second)], env) !== undefined);
    const merged = podWith("merged", ...first, ...second);
    expect([workerToMove(merged, env), isBusy(merged, env), freeWorkers(merged, env) > 0]).toEqual([
      undefined,
      false,
      true,
    ]);
  });
  fc.assert(property, { seed: 25 });
});
