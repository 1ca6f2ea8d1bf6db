import { expect, test } from "vitest";
import { mergeConditions, ready, stalled } from "./conditions.ts";

test("a condition's time moves only when its status flips, and other types are kept", () => {
  const at = (second: number) => new Date(second * 1000);
  const first = mergeConditions(
    { metadata: { generation: 1 } },
    { Ready: stalled("A", ""), Other: ready("B", "") },
    at(1),
  );
  const object = { metadata: { generation: 2 }, status: { conditions: first } };

  expect(mergeConditions(object, { Ready: stalled("C", "") }, at(2))).toEqual([
    { ...first[0], reason: "C", observedGeneration: 2 },
    first[1],
  ]);
  expect(mergeConditions(object, { Ready: ready("D", ""), Other: undefined }, at(3))).toMatchObject([
    { lastTransitionTime: "1970-01-01T00:00:03Z" },
  ]);
});
