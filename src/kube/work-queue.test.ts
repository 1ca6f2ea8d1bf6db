import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { silentLogger as log } from "../base/log.ts";
import { keyOf } from "./objects.ts";
import { WorkQueue, type Reconciler } from "./work-queue.ts";
import { WriteRate, WriteRateError } from "./write-rate.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const ref = (key: string) => ({ namespace: key.split("/")[0]!, name: key.split("/")[1]! });
const taking = (ms: number) => () =>
  new Promise<undefined>((resolve) => setTimeout(() => resolve(undefined), ms));

function running(keys: string[], work: Reconciler, workers = 1) {
  const started: string[] = [];
  const leaderSignal = new AbortController();
  const queue = new WorkQueue({
    log,
    workers,
    reconcile: (each, signal) => (started.push(keyOf(each)), work(each, signal)),
  });
  queue.run(leaderSignal.signal, keys.map(ref));
  return { queue, started, leaderSignal };
}

test("a key waits once, and runs again if it was added while it ran", async () => {
  const { queue, started } = running(["a/1", "a/1"], taking(100), 4);
  await vi.advanceTimersByTimeAsync(50);
  for (const key of ["a/1", "a/1"]) queue.add(ref(key));
  await vi.advanceTimersByTimeAsync(10);
  expect(started).toEqual(["a/1"]);
  await vi.advanceTimersByTimeAsync(1000);
  expect(started).toEqual(["a/1", "a/1"]);
});

test("namespaces are served round robin", async () => {
  const { started } = running(["a/1", "a/2", "a/3", "b/1", "c/1", "b/2"], taking(1));
  await vi.advanceTimersByTimeAsync(100);
  expect(started).toEqual(["a/1", "b/1", "c/1", "a/2", "b/2", "a/3"]);
});

test("a namespace whose work hangs leaves workers for the others", async () => {
  const { queue, started } = running(["a/1", "a/2", "a/3", "a/4"], taking(60_000), 4);
  await vi.advanceTimersByTimeAsync(10);
  queue.add(ref("b/1"));
  await vi.advanceTimersByTimeAsync(10);
  expect(started).toEqual(["a/1", "a/2", "b/1"]);
});

test("failures are retried ever more slowly, until leadership ends", async () => {
  const { started, leaderSignal } = running(["a/1"], () => Promise.reject(new Error("no")));
  await vi.advanceTimersByTimeAsync(10_000);
  const attempts = started.length;
  expect(attempts).toBeGreaterThan(5);
  expect(attempts).toBeLessThan(11);
  leaderSignal.abort();
  await vi.advanceTimersByTimeAsync(600_000);
  expect(started).toHaveLength(attempts);
});

test("a reconciler can ask to be called again", async () => {
  const { started } = running(["a/1"], () => Promise.resolve({ requeueAfterMs: 1000 }));
  await vi.advanceTimersByTimeAsync(2500);
  expect(started).toHaveLength(3);
});

function writing(keys: string[]) {
  const [rate, written, unchanged] = [new WriteRate(), new Set<string>(), new Set<string>()];
  const write: Reconciler = (each) => {
    if (!unchanged.has(keyOf(each))) {
      rate.take(each.namespace);
      written.add(keyOf(each));
    }
    return Promise.resolve(undefined);
  };
  return { ...running(keys, write, 8), written, unchanged };
}
const many = Array.from({ length: 2500 }, (_, i) => `a/${i}`);

test("a namespace writes 2,000 at once and then 5 a second, until all is written", async () => {
  const { written, started } = writing(many);
  await vi.advanceTimersByTimeAsync(10_000);
  expect(written.size).toBeGreaterThan(2045);
  expect(written.size).toBeLessThanOrEqual(2050);
  await vi.advanceTimersByTimeAsync(91_000);
  expect(written.size).toBe(2500);
  expect(started.length).toBeLessThan(3600);
});

test("past that rate, another namespace does not wait, and its own latest change comes next", async () => {
  const { queue, written } = writing(many);
  await vi.advanceTimersByTimeAsync(2000);
  for (const key of ["a/new", "b/1"]) queue.add(ref(key));
  await vi.advanceTimersByTimeAsync(5);
  expect(written).toContain("b/1");
  await vi.advanceTimersByTimeAsync(450);
  expect(written).toContain("a/new");
});

test("work that no longer has anything to write holds up none behind it", async () => {
  const { written, unchanged } = writing(many);
  await vi.advanceTimersByTimeAsync(2000);
  const [last = "", ...others] = many.filter((key) => !written.has(key));
  for (const key of others) unchanged.add(key);
  await vi.advanceTimersByTimeAsync(2000);
  expect(written).toContain(last);
});

test("a key that is added after a delay runs then, even if its write has to wait longer", async () => {
  const { queue, started } = running(["a/1"], (each) => {
    for (const ms of [5000, 1000, 3000]) queue.addAfter(each, ms);
    return Promise.reject(new WriteRateError(60_000));
  });
  await vi.advanceTimersByTimeAsync(2500);
  expect(started).toHaveLength(3);
});
