import { expect, test } from "vitest";
import type { CanaryConfig, HttpTrigger } from "../../api/kinds.ts";
import { blockingCondition, nextStep, stepFromStatus } from "./step.ts";

const SPEC = {
  trigger: "shop",
  newfunction: "v2",
  oldfunction: "v1",
  weightincrement: 40,
  duration: "1m",
  failurethreshold: 10,
};
const NO_TRAFFIC = { calls: 0, failures: 0 };

test.each([
  ["starts with no traffic", { v1: 100, v2: 0 }, NO_TRAFFIC, { weights: { v1: 60, v2: 40 } }],
  ["waits for traffic after its first step", { v1: 60, v2: 40 }, NO_TRAFFIC, { action: "wait" }],
  [
    "advances at the failure threshold",
    { v1: 60, v2: 40 },
    { calls: 1000, failures: 109 },
    { weights: { v1: 20, v2: 80 } },
  ],
  [
    "rolls back above the failure threshold",
    { v1: 60, v2: 40 },
    { calls: 100, failures: 11 },
    { action: "rollBack" },
  ],
  ["ends at 100", { v1: 70, v2: 80 }, { calls: 1, failures: 0 }, { weights: { v1: 0, v2: 100 } }],
  [
    "waits for a router that has reported no counts",
    { v1: 60, v2: 40 },
    { calls: 9, failures: 0, missingRouter: "r" },
    { action: "wait" },
  ],
  [
    "rolls back without the counts of every router",
    { v1: 60, v2: 40 },
    { calls: 9, failures: 9, missingRouter: "r" },
    { action: "rollBack" },
  ],
])("a rollout %s", (_, weights, traffic, step) => {
  expect(nextStep(SPEC, weights, traffic)).toMatchObject(step);
});

test("a single step of 100 does not promote a function that has had no calls", () => {
  const step = nextStep({ ...SPEC, weightincrement: 100 }, { v1: 100, v2: 0 }, NO_TRAFFIC);
  expect(step).toMatchObject({ weights: { v1: 50, v2: 50 } });
});

test.each([
  [{}, undefined],
  [{ weightincrement: 0 }, "InvalidSpec"],
  [{ duration: "soon" }, "InvalidSpec"],
  [{ duration: "0s" }, "InvalidSpec"],
  [{ oldfunction: "v2" }, "InvalidSpec"],
  [{ oldfunction: "constructor" }, "TriggerNotWeighted"],
])("with %j, the blocking reason is %s", (change, reason) => {
  const route: HttpTrigger = {
    spec: { functionref: { type: "function-weights", functionweights: { v1: 100, v2: 0 } } },
  };
  expect(blockingCondition({ ...SPEC, ...change }, route)?.reason).toBe(reason);
});

const NOW = Date.parse("2027-01-01T00:01:00Z");
const HALF = { v1: 50, v2: 50 };
const progressing = (reason: string, status = "True", observedGeneration = 2) => ({
  lastStepTime: "2027-01-01T00:00:20Z",
  conditions: [{ type: "Progressing", status, reason, message: "Because.", observedGeneration }],
});

test.each([
  ["that has taken no step is due for one", {}, { v1: 100, v2: 0 }, undefined],
  ["whose interval has passed is due for a step", { lastStepTime: "2027-01-01T00:00:00Z" }, HALF, undefined],
  [
    "waits for the rest of its interval",
    progressing("InProgress"),
    HALF,
    { action: "wait", remainingMs: 20_000 },
  ],
  [
    "that is no longer blocked reports its progress again",
    progressing("RouteInUse", "False"),
    HALF,
    { action: "wait", remainingMs: 20_000, message: "v2 has 50% of the traffic." },
  ],
  [
    "succeeds when the new function has all traffic",
    progressing("InProgress"),
    { v1: 0, v2: 100 },
    {
      action: "finish",
      result: { status: "succeeded", message: "v2 has taken over from v1." },
      weights: { v1: 0, v2: 100 },
    },
  ],
  [
    "completes a rollback at once",
    progressing("RollingBack"),
    HALF,
    {
      action: "finish",
      weights: { v1: 100, v2: 0 },
      result: { status: "failed", message: expect.stringContaining("Because. v1 has all traffic again.") },
    },
  ],
  [
    "ignores the rollback of an earlier spec",
    progressing("RollingBack", "True", 1),
    HALF,
    { action: "wait", remainingMs: 20_000, message: "v2 has 50% of the traffic." },
  ],
])("a rollout %s", (_, status, weights, step) => {
  const canary = { metadata: { generation: 2 }, spec: SPEC, status } as CanaryConfig;
  expect(stepFromStatus(canary, weights, NOW)).toEqual(step);
});
