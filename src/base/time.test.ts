import { getEventListeners } from "node:events";
import { expect, test } from "vitest";
import { onAbort, whenAborted } from "./time.ts";

test("whenAborted gives nothing, so that a race with it can tell who won", async () => {
  const controller = new AbortController();
  const aborted = whenAborted(controller.signal);
  controller.abort();
  expect(await aborted).toBeUndefined();
});

test("onAbort adds one listener to a signal for all callers, and calls those that remain in order", () => {
  const [controller, called] = [new AbortController(), [] as number[]];
  const count = () => getEventListeners(controller.signal, "abort").length;
  const add = (id: number) => onAbort(controller.signal, () => called.push(id));
  add(0)();
  expect(count()).toBe(0);
  const [, remove] = [1, 2, 3].map(add);
  remove!();
  expect(count()).toBe(1);
  controller.abort();
  add(4);
  expect([called, count()]).toEqual([[1, 3, 4], 0]);
});
