import { expect, test } from "vitest";
import type { HttpTrigger } from "../../api/kinds.ts";
import { nextStep, obstacleTo } from "./step.ts";

const SPEC = {
  trigger: "shop",
  newfunction: "v2",
  oldfunction: "v1",
  weightincrement: 40,
  duration: "1m",
  failurethreshold: 10,
};
const QUIET = { calls: 0, failures: 0 };

test.each([
  ["starts with no traffic", { v1: 100, v2: 0 }, QUIET, { weights: { v1: 60, v2: 40 } }],
  ["goes no further without any", { v1: 60, v2: 40 }, QUIET, { action: "wait" }],
  [
    "goes on at the threshold",
    { v1: 60, v2: 40 },
    { calls: 1000, failures: 109 },
    { weights: { v1: 20, v2: 80 } },
  ],
  ["is undone above it", { v1: 60, v2: 40 }, { calls: 100, failures: 11 }, { action: "undo" }],
  ["ends at 100", { v1: 70, v2: 80 }, { calls: 1, failures: 0 }, { weights: { v1: 0, v2: 100 } }],
  [
    "waits for a silent router",
    { v1: 60, v2: 40 },
    { calls: 9, failures: 0, silent: "r" },
    { action: "wait" },
  ],
  [
    "needs no silent router to be undone",
    { v1: 60, v2: 40 },
    { calls: 9, failures: 9, silent: "r" },
    { action: "undo" },
  ],
])("a rollout %s", (_, weights, traffic, step) => {
  expect(nextStep(SPEC, weights, traffic)).toMatchObject(step);
});

test("a single step of 100 does not promote a function that nobody has called", () => {
  const step = nextStep({ ...SPEC, weightincrement: 100 }, { v1: 100, v2: 0 }, QUIET);
  expect(step).toMatchObject({ weights: { v1: 50, v2: 50 } });
});

test.each([
  [{}, undefined],
  [{ weightincrement: 0 }, "InvalidSpec"],
  [{ duration: "soon" }, "InvalidSpec"],
  [{ duration: "0s" }, "InvalidSpec"],
  [{ oldfunction: "v2" }, "InvalidSpec"],
  [{ oldfunction: "constructor" }, "TriggerNotWeighted"],
])("with %j, what stands in its way is %s", (change, reason) => {
  const route: HttpTrigger = {
    spec: { functionref: { type: "function-weights", functionweights: { v1: 100, v2: 0 } } },
  };
  expect(obstacleTo({ ...SPEC, ...change }, route)?.reason).toBe(reason);
});
