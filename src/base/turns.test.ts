import { expect, test } from "vitest";
import { childController, whenAborted } from "./time.ts";
import { takingTurns } from "./turns.ts";

test("work whose signal aborts while it waits never begins, and the rest keep their order", async () => {
  const [turns, release, withdraw] = [takingTurns(1), childController(), childController()];
  const begun: string[] = [];
  const work = (name: string, until?: AbortSignal) =>
    turns(() => (begun.push(name), whenAborted(release.signal)), until);
  const kept = [work("running", withdraw.signal), work("second")];
  const withdrawn = work("withdrawn", withdraw.signal);
  kept.push(work("third"));

  withdraw.abort(new Error("deleted"));
  await expect(withdrawn).rejects.toThrow("deleted");
  release.abort();
  await Promise.all(kept);
  await expect(work("late", withdraw.signal)).rejects.toThrow("deleted");
  await work("fourth");
  expect(begun).toEqual(["running", "second", "third", "fourth"]);
});
