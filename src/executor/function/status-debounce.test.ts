import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Cache } from "../../kube/cache.ts";
import { keepLastUpdateManager, statusDebouncer } from "./status-debounce.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const edit = (manager: string, second: number, more = {}) => ({
  manager,
  operation: "Update",
  time: `2026-01-01T00:00:0${second}Z`,
  ...more,
});
const editedBy = (writers: object[], generation = 1) =>
  keepLastUpdateManager(
    { metadata: { namespace: "shop", name: "cart", uid: "u", resourceVersion: `${generation}`, generation } },
    writers,
  );
const stock = (generation = 1) => editedBy([edit("fission", 1)], generation);

test.each([
  ["Fission's CLI", [edit("fission", 1)], 3000],
  [
    "Fission's CLI, before a status write",
    [edit("fission", 1), edit("cladding", 2, { subresource: "status" })],
    3000,
  ],
  ["Fission's CLI and clad in one second", [edit("cladding", 1), edit("fission", 1)], 3000],
  ["clad, after Fission's CLI", [edit("fission", 1), edit("cladding", 2)], 0],
  ["kubectl", [edit("kubectl-client-side-apply", 1)], 0],
  ["an apply", [edit("kustomize-controller", 1, { operation: "Apply" })], 0],
  ["no known manager", [], 0],
])("after an edit by %s", (_, writers, waitMs) => {
  expect(statusDebouncer(new Cache())(editedBy(writers), [])).toBe(waitMs);
});

test("a status waits until nothing has happened for three seconds", () => {
  const waitOf = statusDebouncer(new Cache());
  waitOf(stock(), ["Starting"]);
  vi.advanceTimersByTime(2000);
  expect([waitOf(stock(), ["Starting"]), waitOf(stock(), ["Available"])]).toEqual([1000, 3000]);
  vi.advanceTimersByTime(2000);
  expect(waitOf(stock(2), ["Available"])).toBe(3000);
  vi.advanceTimersByTime(3000);
  expect(waitOf(stock(2), ["Available"])).toBe(0);
});

test("an object that changes all the time gets a status every fifteen seconds", () => {
  const waitOf = statusDebouncer(new Cache());
  const waits = Array.from({ length: 16 }, (_, second) => {
    const wait = waitOf(stock(), [second]);
    vi.advanceTimersByTime(1000);
    return wait;
  });
  expect(waits.slice(12)).toEqual([3000, 2000, 1000, 0]);
});

test("an object that is created again waits again", () => {
  const cache = new Cache();
  const waitOf = statusDebouncer(cache);
  cache.applyWatchEvent(stock(), false);
  waitOf(stock(), []);
  vi.advanceTimersByTime(3000);
  cache.applyWatchEvent(stock(2), true);
  expect(waitOf(stock(), [])).toBe(3000);
});
