import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { collectGarbage } from "./garbage-collection.ts";

test("a collection frees an object that has survived earlier ones", async () => {
  const holder: { object?: object } = { object: {} };
  const reference = new WeakRef(holder.object!);
  for (let i = 0; i < 3; i++) collectGarbage();
  delete holder.object;
  await setImmediate();
  collectGarbage();
  expect(reference.deref()).toBeUndefined();
});
