import { sleep } from "../../src/base/time.ts";

/** Repeats `check` until it does not throw. The limit is only there to end a test that has failed. */
export async function eventually<T>(
  check: () => T | Promise<T>,
  limitMs = Number(process.env.TEST_PATIENCE_MS ?? 170_000),
): Promise<T> {
  const end = performance.now() + limitMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > end) throw error;
      await sleep(50);
    }
  }
}
