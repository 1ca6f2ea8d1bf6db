import { expect, test } from "vitest";
import { MINUTE } from "../../base/time.ts";
import { DRAIN_TIMEOUT_MS, planMoveDrain, planOffboarding, planOrphanDrain } from "./offboard.ts";

const [CREATED_AT, DELETED_AT] = [MINUTE, 60 * MINUTE];
const iso = (time: number) => new Date(time).toISOString();
const stored = { name: "a", uid: "a", resourceVersion: "1" };
const tenant = (functionNamespace = "a", deletedAt = DELETED_AT) => ({
  metadata: { ...stored, creationTimestamp: iso(CREATED_AT), deletionTimestamp: iso(deletedAt) },
  spec: { namespace: "a" },
  status: { functionNamespace },
});
const namespace = (createdAt: number, enabled = "true") => ({
  metadata: { ...stored, creationTimestamp: iso(createdAt), labels: { "fission.io/enabled": enabled } },
});

test.each([
  ["the executor drains the pods of a provisioned tenant", "dynamic", "a", 0, "wait"],
  ["the executor has until the timeout", "dynamic", "a", DRAIN_TIMEOUT_MS, "wait"],
  ["after the timeout the pods are deleted with no wait", "dynamic", "a", DRAIN_TIMEOUT_MS + 1, "delete"],
  ["no executor drains a tenant that is not provisioned", "dynamic", "", 0, "deleteAndWait"],
  ["no executor drains a tenant in static mode", "static", "a", 0, "deleteAndWait"],
  ["static mode also stops waiting after the timeout", "static", "a", DRAIN_TIMEOUT_MS + 1, "delete"],
] as const)("offboarding: %s", (_, mode, functionNamespace, elapsedMs, drain) => {
  const observed = { tenant: tenant(functionNamespace), namespace: namespace(0) };
  expect(planOffboarding(observed, mode, DELETED_AT + elapsedMs)).toEqual({
    drain,
    includesOwnNamespace: true,
  });
});

test.each([
  ["is gone", undefined, DELETED_AT, false],
  ["was created while the tenant existed", namespace(DELETED_AT - 1000), DELETED_AT, true],
  ["was restored with the label after the deletion", namespace(DELETED_AT + 1000), DELETED_AT, false],
  ["was restored with the label in the second of the deletion", namespace(DELETED_AT), DELETED_AT, false],
  ["was restored without the label", namespace(DELETED_AT + 1000, "false"), DELETED_AT, true],
  ["was created in the second in which the tenant came and went", namespace(CREATED_AT), CREATED_AT, true],
])("offboarding, when the tenant's namespace %s", (_, namespace, deletedAt, isIncluded) => {
  const plan = planOffboarding({ tenant: tenant("a", deletedAt), namespace }, "dynamic", deletedAt);
  expect(plan.includesOwnNamespace).toBe(isIncluded);
});

test.each([
  ["are kept while a restore may be in progress", DRAIN_TIMEOUT_MS, "wait"],
  ["are deleted once the tenant is older than the timeout", DRAIN_TIMEOUT_MS + 1, "delete"],
])("the pods in an orphaned namespace %s", (_, ageMs, plan) => {
  expect(planOrphanDrain(tenant(), CREATED_AT + ageMs)).toBe(plan);
});

test.each([
  ["the executor drains the old pods, however long that takes", "dynamic", 2 * DRAIN_TIMEOUT_MS, "wait"],
  ["static mode keeps the old pods while old routers may run", "static", DRAIN_TIMEOUT_MS, "wait"],
  ["static mode deletes the old pods after the timeout", "static", DRAIN_TIMEOUT_MS + 1, "deleteAndWait"],
] as const)("after a move, %s", (_, mode, uptimeMs, plan) => {
  expect(planMoveDrain(mode, uptimeMs)).toBe(plan);
});
