import { expect, test } from "vitest";
import { formatSelector, parseSelector, selects } from "./selectors.ts";

test.each([
  ["", true],
  ["tier=gold", true],
  ["tier == gold, example.com/region", true],
  ["tier=gold,tier=silver", false],
  ["tier!=gold", false],
  ["plan!=free", true],
  ["tier in (silver, gold),!plan", true],
  ["tier notin (silver,gold)", false],
  ["constructor", false],
])("the selector %j gives %s, also after it has been printed", (text, isSelected) => {
  const labels = { tier: "gold", "example.com/region": "" };
  const selector = parseSelector(text)!;
  expect(
    [selector, parseSelector(formatSelector(selector))!].map((each) => each && selects(each, labels)),
  ).toEqual([isSelected, isSelected]);
});

test.each(["=gold", "tier=gold,", "tier>1", "tier in ()", "tier:gold", "tier=a b", "!tier=gold"])(
  "%j is no selector",
  (text) => {
    expect(parseSelector(text)).toBeUndefined();
  },
);
