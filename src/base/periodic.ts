/** Runs work that is driven by time and not by a watch, such as pruning. */

import type { Logger } from "./log.ts";
import { sleepOrAbort } from "./time.ts";

export interface PeriodicOptions {
  /** Names the work in the log. */
  name: string;
  /** The pause between the end of one run and the start of the next. */
  intervalMs: number | (() => number);
  /** The pause before the first run. Default: none. */
  initialDelayMs?: number;
  log: Logger;
  signal: AbortSignal;
}

/** Calls `work` until `signal` aborts. A run that fails is logged, and the next one starts as usual. It never rejects. */
export async function periodic(
  { name, intervalMs, initialDelayMs, log, signal }: PeriodicOptions,
  work: () => unknown,
): Promise<void> {
  if (initialDelayMs) await sleepOrAbort(initialDelayMs, signal);
  while (!signal.aborted) {
    try {
      await work();
    } catch (error) {
      if (!signal.aborted) log.warn("periodic task failed; will retry", { task: name, error });
    }
    await sleepOrAbort(typeof intervalMs === "number" ? intervalMs : intervalMs(), signal);
  }
}
