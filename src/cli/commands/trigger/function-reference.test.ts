import { expect, test } from "vitest";
import { referenceFrom, withPin } from "./function-reference.ts";

const F = { type: "name", name: "f" } as const;
const PROD = { ...F, alias: "prod" };

test.each([
  [{}, PROD],
  [{ function: "f" }, PROD],
  [{ function: "g" }, { ...F, name: "g" }],
  [
    { function: "g", "function-version": "v2" },
    { ...F, name: "g", version: "g-v2" },
  ],
  [{ "function-version": "f-v3" }, { ...F, version: "f-v3" }],
  [{ "function-alias": "beta" }, { ...F, alias: "beta" }],
  [{ "function-alias": "" }, F],
  [{ "function-version": "" }, PROD],
])("the flags %j change a reference to an alias into %j", (flags, expected) => {
  expect(referenceFrom(flags, PROD)).toEqual(expected);
});

test.each([
  [{ "function-alias": "a", "function-version": "1" }, "not both"],
  [{ "function-version": "g-v1" }, "is not a version of"],
  [{ "function-alias": "f-v1" }, "is a version and not an alias"],
  [{ function: "f:prod" }, "Give only the function's name"],
])("the flags %j are refused", (flags, message) => {
  expect(() => referenceFrom(flags, F)).toThrow(message);
});

test("a split between functions takes no pin, and drops the earlier one", () => {
  const split = { type: "function-weights", name: "", functionweights: { f: 1, g: 1 } } as const;
  expect(() => withPin(split, { "function-alias": "prod" })).toThrow("a single --function");
  expect(withPin(split, {}, PROD)).toEqual(split);
});
