import { expect, test } from "vitest";
import { whenAborted } from "./time.ts";

test("whenAborted gives nothing, so that a race with it can tell who won", async () => {
  const controller = new AbortController();
  const aborted = whenAborted(controller.signal);
  controller.abort();
  expect(await aborted).toBeUndefined();
});
