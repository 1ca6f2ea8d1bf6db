import { expect, test } from "vitest";
import { decideLabels } from "./label-records.ts";

const GOLD = { tier: "gold" };
const MADE = { annotations: { "fission.io/managed-by": "label" } };

test.each([
  ["no labels need no record", {}, undefined, undefined],
  [
    "the label that a tenant can cause is not recorded",
    { labels: { "cladding.dev/over-budget": "objects" } },
    undefined,
    undefined,
  ],
  ["new labels are recorded", { labels: GOLD }, undefined, "record"],
  ["recorded labels need nothing", { labels: GOLD }, "own", undefined],
  ["a removed label stays removed", MADE, "own", "record"],
  ["a FissionTenant that was created before its restore gets the labels", MADE, "other", "restore"],
  ["and is then recorded", { ...MADE, labels: GOLD }, "other", "record"],
  ["an administrator's FissionTenant keeps its own labels", {}, "other", "record"],
  [
    "the labels of a tenant that leaves are forgotten",
    { labels: GOLD, deletionTimestamp: "x" },
    "own",
    "record",
  ],
])("%s", (_, metadata, uid, expected) => {
  const tenant = {
    metadata: { name: "a", uid: "own", resourceVersion: "1", ...metadata },
    spec: { namespace: "a" },
  };
  expect(decideLabels(tenant, uid ? { at: "", uid, labels: GOLD } : undefined)).toBe(expected);
});
