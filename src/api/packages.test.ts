import { expect, test } from "vitest";
import { Label } from "./names.ts";
import { isLastLoaded, lastLoadedName } from "./packages.ts";

test("a Package is the executor's copy only with both its name and its label", () => {
  const [name, labels] = [lastLoadedName("shop"), { [Label.lastLoadedOf]: "shop" }];
  const packages = [{ name, labels }, { name: "saved", labels }, { name }];
  expect(packages.map((metadata) => isLastLoaded({ metadata }))).toEqual([true, false, false]);
});
