import { sleepOrAbort } from "../../src/base/time.ts";

/** Repeats `check` until it does not throw. The limit is only there to end a test that has failed. */
export async function eventually<T>(
  check: () => T | Promise<T>,
  limitMs = Number(process.env.TEST_PATIENCE_MS ?? 170_000),
): Promise<T> {
  const startedAt = performance.now();
  for (;;) {
    try {
      return await check();
    } catch (error) {
      const waitedMs = performance.now() - startedAt;
      if (waitedMs > limitMs) throw error;
      // Less often in a long wait, or the checks would take the CPU from what they wait for.
      await sleepOrAbort(Math.min(50 + waitedMs / 10, 400));
    }
  }
}
