import { afterEach, expect, test, vi } from "vitest";
import { limiterWith } from "../../../test/support/routes.ts";

afterEach(() => void vi.restoreAllMocks());

test("the burst is one second of requests, idle time does not raise it, and a rejection uses none of it", () => {
  const clock = vi.spyOn(performance, "now");
  const gate = limiterWith({ requestsPerSecond: 10 });
  const admittedAt = (ms: number, name = "a") => {
    clock.mockReturnValue(ms);
    return Array.from({ length: 50 }, () => gate.admit(name)).filter((each) => typeof each === "function")
      .length;
  };
  expect([admittedAt(0), admittedAt(0, "b"), admittedAt(50), admittedAt(300), admittedAt(60_000)]).toEqual([
    10, 10, 0, 3, 10,
  ]);
  clock.mockReturnValue(61_000);
  expect(gate.usageOf("a")).toEqual({ concurrentRequests: 23, requestsPerSecond: 10 });
});
