import { setImmediate as nextTick } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { linkedAbortController, whenAborted } from "./time.ts";
import { createLimiter, KeyedLimiter } from "./limiter.ts";

test("work whose signal aborts while it waits never begins, and the rest keep their order", async () => {
  const [limiter, release, withdraw] = [createLimiter(1), linkedAbortController(), linkedAbortController()];
  const begun: string[] = [];
  const work = (name: string, until?: AbortSignal) =>
    limiter(() => (begun.push(name), whenAborted(release.signal)), until);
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

test("a keyed limiter holds back only the tasks of a busy key, and goes on after a failure", async () => {
  const [limiter, release] = [new KeyedLimiter(1), linkedAbortController()];
  const started: string[] = [];
  const first = limiter.run("a", async () => {
    started.push("a1");
    await whenAborted(release.signal);
    throw new Error("failed");
  });
  const second = limiter.run("a", () => Promise.resolve(started.push("a2")));
  await limiter.run("b", () => Promise.resolve(started.push("b1")));
  expect(started).toEqual(["a1", "b1"]);

  release.abort();
  await expect(first).rejects.toThrow("failed");
  await second;
  expect(started).toEqual(["a1", "b1", "a2"]);
});

test("a task that is aborted in the queue can be garbage collected while the limiter is still busy", async () => {
  setFlagsFromString("--expose-gc");
  const gc = runInNewContext("gc") as () => void;
  const [limit, release, abort] = [createLimiter(1), linkedAbortController(), linkedAbortController()];
  const running = limit(() => whenAborted(release.signal));
  const enqueue = () => {
    const body = { text: "a request's body" };
    limit(() => Promise.resolve(body), abort.signal).catch(() => undefined);
    return new WeakRef(body);
  };
  const body = enqueue();
  abort.abort("deleted");
  await nextTick();
  gc();
  expect(body.deref()).toBeUndefined();
  release.abort();
  await running;
});
