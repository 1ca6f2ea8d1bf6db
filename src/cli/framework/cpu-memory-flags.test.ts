import { expect, test } from "vitest";
import { withResources } from "./cpu-memory-flags.ts";

const before = { requests: { cpu: "500m", memory: "64Mi" }, limits: { cpu: "1", memory: "1Gi" } };

test.each([
  [{ mincpu: 900, minmemory: 1024 }, before.limits],
  [{ mincpu: 1500 }, { cpu: "1500m", memory: "1Gi" }],
  [
    { minmemory: 2048, maxcpu: 500 },
    { cpu: "500m", memory: "2048Mi" },
  ],
])("after %j the limits are %j", (flags, limits) => {
  expect(withResources(before, flags)?.limits).toEqual(limits);
});

test("a limit below the current request is refused", () => {
  expect(() => withResources(before, { maxcpu: 100 })).toThrow("below the current request of 500m");
});
