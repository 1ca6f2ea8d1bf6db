import { expect, test } from "vitest";
import { parseDuration } from "./duration.ts";

test.each([
  ["0", 0],
  ["1h30m", 5_400_000],
  ["+.5s", 500],
  ["-1s", undefined],
  ["1s ", undefined],
  ["1", undefined],
  ["3000000h", undefined],
])("%j is %j ms", (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

// A tenant chooses this text. In quadratic time, it would take hours.
test("a megabyte of digits is rejected", () => {
  expect(parseDuration("1".repeat(1_000_000))).toBeUndefined();
});
