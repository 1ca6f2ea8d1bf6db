import fc from "fast-check";
import { expect, test } from "vitest";
import { isDnsLabel } from "../../../api/names.ts";
import { nameFrom } from "./project.ts";

test.each([
  ["shop", "shop"],
  ["My Shop (2)", "my-shop-2"],
  [".hidden_app.v2", "hidden-app-v2"],
  ["Crème Brûlée", "creme-brulee"],
  ["Crème Brûlée".normalize("NFD"), "creme-brulee"],
  ["ＡＰＩ", "api"],
])("the directory %j gives the name %s", (directory, name) => {
  expect(nameFrom(directory)).toBe(name);
});

test("directories that differ only in letters that a name cannot have get different names", () => {
  const long = "a".repeat(60);
  const directories = ["商店", "магазин", "api", "api 商店", "api 注文", "🛒", "📦", `${long}1`, `${long}2`];
  expect(new Set(directories.map(nameFrom)).size).toBe(directories.length);
});

test("every directory gives a valid name", () => {
  const directories = fc.oneof(fc.string({ unit: "grapheme" }), fc.string({ maxLength: 100, size: "max" }));
  fc.assert(
    fc.property(directories, (directory) => isDnsLabel(nameFrom(directory))),
    { seed: 1, numRuns: 1000 },
  );
});
