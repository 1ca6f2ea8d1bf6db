import { afterEach, expect, test, vi } from "vitest";
import { Cache } from "../../kube/cache.ts";
import type { KeyedContext } from "../../component/context.ts";
import { IdleTracker } from "./idle-tracker.ts";

afterEach(() => void vi.restoreAllMocks());

test("after a long time with no poll, a new pod is checked when its timeout ends, and is not idle while no router answers", () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const idleTracker = new IdleTracker({} as KeyedContext, new Cache());
  const pods = [{ metadata: { name: "a", uid: "a", resourceVersion: "1" } }];

  clock.mockReturnValue(3_600_000);
  expect(idleTracker.idleInMs(pods, 10_000)).toBe(10_000);
  clock.mockReturnValue(3_700_000);
  expect(idleTracker.idleInMs(pods, 10_000)).toBe(1000);
});
