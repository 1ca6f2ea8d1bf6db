import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { Fn, Package } from "../api/kinds.ts";
import { Cache } from "../kube/cache.ts";
import type { Stored } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";
import { rightOfWay } from "./right-of-way.ts";

const ref = { namespace: "a", name: "f" };
const metadata = (generation: number, version: number) => ({
  ...ref,
  uid: "u",
  generation,
  resourceVersion: String(version),
});
const fn = (generation: number, resourceversion: string): Stored<Fn> => ({
  metadata: metadata(generation, generation),
  spec: { environment: {}, package: { packageref: { resourceversion } } },
});

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a status waits for a client that has not waited for the Package's, and for two seconds from its last edit", () => {
  const [packages, functions, onOver] = [new Cache<Package>(), new Cache<Fn>(), vi.fn()];
  const edit = (generation: number, version: number) =>
    packages.observe({ metadata: metadata(generation, version), spec: { environment: {} } }, false);
  functions.observe(fn(1, "10"), false);
  edit(1, 10);
  const waits = rightOfWay(
    { packages, functions, functionsUsing: () => [ref] } as unknown as Inventory,
    onOver,
  );
  expect(waits(fn(1, "10"))).toBe(false);

  edit(2, 20);
  expect([fn(1, "10"), fn(2, "20"), fn(2, "21")].map(waits)).toEqual([true, true, false]);

  vi.advanceTimersByTime(1500);
  edit(3, 30);
  vi.advanceTimersByTime(1500);
  expect([waits(fn(3, "30")), onOver.mock.calls]).toEqual([true, []]);
  vi.advanceTimersByTime(500);
  expect([waits(fn(3, "30")), onOver.mock.calls]).toEqual([false, [[ref]]]);
});
