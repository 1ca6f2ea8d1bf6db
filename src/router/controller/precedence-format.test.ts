/** Checks the stored format against literal records, because released routers read and write them too. */

import { expect, test } from "vitest";
import { triggerWith } from "../../../test/support/routes.ts";
import {
  bucketIdOf,
  decodeBuckets,
  decodeRecord,
  encodeBucket,
  encodeRecord,
  inheritedRouteRecord,
  recordIdIn,
  routeKeyIn,
} from "./precedence-format.ts";

test("the record of a trigger from Fission is the one that 0.1.0 writes", () => {
  const trigger = triggerWith("pay", { prefix: "/pay", host: "a.example" });
  const metadata = { ...trigger.metadata, creationTimestamp: "2024-01-01T00:00:00Z" };
  expect(inheritedRouteRecord([{ ...trigger, metadata }])).toEqual({ d3dccb8b1dfcab99: -8295932800000 });
});

test.each([
  [{ claimedAt: 1700, inheritedFromFission: false }, { ab12: 1700 }],
  [{ claimedAt: 1700, inheritedFromFission: true }, { ab12: -9_999_999_998_300 }],
  [
    { claimedAt: 1700, inheritedFromFission: false, pausedAt: 1800 },
    { ab12: 1700, "ab12-paused": 1800 },
  ],
])("%j is stored as %j", (record, stored: Record<string, number>) => {
  expect(Object.fromEntries(encodeRecord("ab12", record))).toEqual(stored);
  expect(decodeRecord("ab12", (key) => stored[key])).toEqual(record);
  for (const key in stored) expect(recordIdIn(key)).toBe("ab12");
});

test("the ledger overrides a record in memory field by field", () => {
  const inMemory = { claimedAt: 5, inheritedFromFission: false, pausedAt: 9 };
  expect(decodeRecord("a", (key) => (key === "a" ? 3 : undefined), inMemory)).toEqual({
    ...inMemory,
    claimedAt: 3,
  });
  expect(decodeRecord("a", (key) => (key === "a" ? undefined : 7), inMemory)).toEqual({
    ...inMemory,
    pausedAt: 7,
  });
});

test("a bucket is stored with its host and path as text", () => {
  const id = "prefix a.example /a b";
  const bucket = {
    first: { claimedAt: 1, inheritedFromFission: true },
    methods: new Map([["GET", { claimedAt: 2, inheritedFromFission: false }]]),
    emptiedAt: 3,
  };
  const stored = { [`first ${id}`]: -9_999_999_999_999, [`GET ${id}`]: 2, [`-paused ${id}`]: 3 };
  expect(Object.fromEntries(encodeBucket(id, bucket))).toEqual(stored);
  expect(Object.keys(stored).filter(recordIdIn)).toEqual([]);
  expect(bucketIdOf(routeKeyIn(id)!)).toBe(id);

  const decoding = decodeBuckets(Object.entries({ ...stored, ab12: 4, "ab12-paused": 5 }));
  let step = decoding.next();
  while (!step.done) step = decoding.next();
  expect(step.value).toEqual(new Map([[id, bucket]]));
});
