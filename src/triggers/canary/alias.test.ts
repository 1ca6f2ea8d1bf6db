import { expect, test } from "vitest";
import { aliasPatch, stepFromAlias } from "./alias.ts";

const SPEC = { trigger: "t", oldfunction: "f-v1", newfunction: "f-v2", weightincrement: 40, duration: "1m" };
const START = Date.parse("2027-01-01T00:00:00Z");
const [EARLY, DUE] = [START + 20_000, START + 60_000];
const UNMOVED = { resolvedVersion: "f-v1" };
const MOVED = { ...UNMOVED, resolvedSecondaryVersion: "f-v2", resolvedWeight: 60 };
const failing = (observedGeneration: number) => ({
  ...UNMOVED,
  conditions: [{ type: "Ready", status: "False", message: "It throws.", observedGeneration }],
});

test.each([
  ["waits while routers have no split", "WaitingForAlias", UNMOVED, DUE, "waitForAlias"],
  [
    "waits while routers have the earlier split",
    "InProgress",
    { ...MOVED, resolvedWeight: 80 },
    DUE,
    "waitForAlias",
  ],
  ["starts its interval when routers have the split", "WaitingForAlias", MOVED, DUE, "startInterval"],
  ["is judged after that", "InProgress", MOVED, DUE, undefined],
  ["is judged on the spec of a restored alias", "InProgress", undefined, DUE, undefined],
  ["gives a version one interval to load", "WaitingForAlias", failing(2), EARLY, "waitForAlias"],
  ["rolls back a version that does not load", "WaitingForAlias", failing(2), DUE, "rollBack"],
  ["ignores the failure of an earlier spec", "WaitingForAlias", failing(1), DUE, "waitForAlias"],
  ["does not wait once it rolls back", "RollingBack", UNMOVED, DUE, undefined],
])("a canary on an alias %s", (_, reason, status, now, action) => {
  const conditions = [{ type: "Progressing", status: "True", reason }];
  const canary = { spec: SPEC, status: { lastStepTime: new Date(START).toISOString(), conditions } };
  const spec = { version: "f-v1", secondaryVersion: "f-v2", weight: 60 };
  const alias = { metadata: { name: "prod", generation: 2 }, spec, status };
  expect(stepFromAlias(canary as never, alias as never, now)?.action).toBe(action);
});

test.each([
  [{ "f-v1": 0, "f-v2": 100 }, false, { weight: 0, secondaryVersion: "f-v2" }],
  [{ "f-v1": 0, "f-v2": 100 }, true, { version: "f-v2", weight: null, secondaryVersion: null }],
  [{ "f-v1": 100, "f-v2": 0 }, true, { version: "f-v1", weight: null, secondaryVersion: null }],
])("the weights %j, final: %s, change the version only at the end", (weights, isFinal, patch) => {
  expect(aliasPatch(SPEC, weights, isFinal)).toEqual(patch);
});
