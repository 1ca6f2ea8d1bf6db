/** Tests the builder's dependency cache with real files. */

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { DependencyCache } from "../../runtimes/builder/dependency-cache.ts";
import { scratch } from "../support/commands.ts";

const files = scratch();
afterAll(() => files.remove());

function cacheWith(limits = {}) {
  const dir = join(files.dir, randomUUID());
  const cache = new DependencyCache(dir, { entries: 9, bytes: 1e6, ageMs: 3_600_000, ...limits });
  /** Returns whether the dependencies were reused. It checks that they are complete in either case. */
  const provide = async (inputs: string, { size = 1, isFresh = false, abort = false } = {}) => {
    const [into, content, stop] = [join(files.dir, randomUUID()), inputs.repeat(size), new AbortController()];
    mkdirSync(into);
    let isReused = true;
    const install = () => {
      isReused = false;
      writeFileSync(join(into, "module"), content);
      if (abort) stop.abort();
      return Promise.resolve(["module"]);
    };
    const task = { source: into, artifact: "", tempDir: "", env: process.env, writeLog: () => undefined };
    await cache.provide({ inputs, into, install }, { ...task, isFresh, signal: stop.signal });
    expect(readFileSync(join(into, "module"), "utf8") === content).toBe(true);
    return isReused;
  };
  return { dir, provide, stored: () => (existsSync(dir) ? readdirSync(dir).length : 0) };
}

test.each([
  [{ entries: 2 }, 1],
  [{ bytes: 250_000 }, 100_000],
])("with the limit %j, the least recently used entry is deleted", async (limits, size) => {
  const { provide, stored } = cacheWith(limits);
  const reused = [];
  for (const inputs of "abacab") reused.push(await provide(inputs, { size }));
  expect([reused, stored()]).toEqual([[false, false, true, false, true, false], 2]);
});

test("dependencies that are too large are installed, and displace nothing", async () => {
  const { provide, stored } = cacheWith();
  await provide("a");
  await provide("b", { size: 2e6 });
  expect([stored(), await provide("a")]).toEqual([1, true]);
});

test("an entry expires", async () => {
  const { provide, stored } = cacheWith();
  await provide("a");
  vi.setSystemTime(Date.now() + 3_600_001);
  onTestFinished(() => void vi.useRealTimers());
  expect([await provide("a"), stored()]).toEqual([false, 1]);
});

test("an aborted build stores nothing, and an entry whose files are gone is installed again", async () => {
  const { dir, provide, stored } = cacheWith();
  await expect(provide("a", { abort: true })).rejects.toThrow("aborted");
  expect([stored(), await provide("a")]).toEqual([0, false]);
  rmSync(dir, { recursive: true });
  expect([await provide("a"), await provide("a")]).toEqual([false, true]);
});

test("concurrent builds that replace and evict each other's entries leave no files behind", async () => {
  const { provide, stored } = cacheWith({ entries: 1 });
  await provide("a");
  await Promise.all([..."aabaabaa"].map((inputs, i) => provide(inputs, { isFresh: i % 4 === 3 })));
  expect(stored()).toBe(1);
});
