import { expect, test } from "vitest";
import { asQuantity, parseQuantity } from "./quantity.ts";

test.each([
  ["100m", 0.1],
  ["1.5Gi", 1610612736],
  ["2k", 2000],
  ["1e3", 1000],
  ["1E", 1e18],
  [7, 7],
  ["", NaN],
  ["10GB", NaN],
  [undefined, NaN],
])("%s is %s", (quantity, value) => expect(parseQuantity(quantity)).toBe(value));

test("bytes are shown in the largest unit that fits", () => {
  expect([0, 1023, 1536, 10 * 2 ** 30].map(asQuantity)).toEqual(["0", "1023", "1.5Ki", "10Gi"]);
});
