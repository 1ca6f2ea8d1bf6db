/** Waits for a check to pass, so that tests need no fixed sleeps. */

import { sleepOrAbort } from "../../src/base/time.ts";

/**
 * Repeats `check` until it does not throw. The time limit only ends a test that has failed, and measures
 * nothing.
 */
export async function eventually<T>(
  check: () => T | Promise<T>,
  limitMs = Number(process.env.TEST_TIMEOUT_MS ?? 170_000),
): Promise<T> {
  const startedAt = performance.now();
  for (;;) {
    try {
      return await check();
    } catch (error) {
      const waitedMs = performance.now() - startedAt;
      if (waitedMs > limitMs) throw error;
      // The pause grows during a long wait, so that the checks do not take CPU from the work that they wait
      // for.
      await sleepOrAbort(Math.min(50 + waitedMs / 10, 400));
    }
  }
}
