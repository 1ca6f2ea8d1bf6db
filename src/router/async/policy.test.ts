import { expect, test } from "vitest";
import { DEFAULT_POLICY, type Policy } from "../../api/invocations.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../base/time.ts";
import { dueTimeFrom, policyOf } from "./policy.ts";

const NOW = Date.parse("2030-01-01T00:00:00Z");

test.each([
  ["90", 90 * SECOND],
  ["1h30m", 90 * MINUTE],
  ["30d", 30 * DAY],
  ["2030-01-01T03:00+02:00", HOUR],
  ["2029-01-01T00:00:00Z", 0],
])("a call that is to run after %s is due in %i ms", (value, delayMs) => {
  expect(dueTimeFrom(value, NOW)).toBe(NOW + delayMs);
});

test.each(["", "soon", "31d", "1e3", "2030-01-01T03:00:00", "2030-13-01T00:00:00Z", "9".repeat(400)])(
  "%j is no time to run a call at",
  (value) => expect(dueTimeFrom(value, NOW)).toBeUndefined(),
);

test("a function with no settings has the defaults, and a first wait above the default cap raises the cap", () => {
  expect(policyOf("f", () => undefined)).toEqual(DEFAULT_POLICY);
  expect(policyOf("f", () => ({ retry: { backoffBase: "1h" } }))).toMatchObject({ backoffCapMs: HOUR });
});

test("a function that is its own destination is called three more times", () => {
  const lengthOf = ({ onSuccess }: Policy): number =>
    onSuccess && "policy" in onSuccess ? 1 + lengthOf(onSuccess.policy) : 0;
  expect(lengthOf(policyOf("f", () => ({ onSuccess: { function: { type: "name", name: "f" } } })))).toBe(3);
});
