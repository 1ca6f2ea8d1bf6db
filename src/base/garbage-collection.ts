/** Runs V8's garbage collector at times when V8 would not. */

import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { MIB } from "./streams.ts";
import { SECOND } from "./time.ts";

const CHECK_INTERVAL_MS = 10 * SECOND;
const IDLE_UTILIZATION = 0.01;
const MIN_GROWTH_BYTES = 2 * MIB;

/** V8 shrinks a larger heap by itself, and does so without a long pause. */
const MAX_HEAP_BYTES = 48 * MIB;

/** Runs a full garbage collection on this thread. With `last-resort`, V8 also gives its free pages back to Linux. */
export function collectGarbage(flavor: "regular" | "last-resort" = "regular"): void {
  setFlagsFromString("--expose-gc");
  const gc = runInNewContext("gc") as (options?: object) => void;
  setFlagsFromString("--no-expose-gc");
  // With any options, Node.js 20 collects only the young objects.
  if (flavor === "regular") gc();
  else gc({ type: "major", execution: "sync", flavor });
}

/** Shrinks the heap whenever it has grown and the process is idle. V8 leaves a small heap at its largest size. */
export function shrinkHeapWhenIdle(): void {
  let [before, smallest] = [performance.eventLoopUtilization(), 0];
  const heapBytes = () => getHeapStatistics().total_physical_size;
  setInterval(() => {
    const isIdle = performance.eventLoopUtilization(before).utilization < IDLE_UTILIZATION;
    if (isIdle && heapBytes() > smallest + MIN_GROWTH_BYTES && heapBytes() < MAX_HEAP_BYTES) {
      collectGarbage("last-resort");
      smallest = heapBytes();
    }
    before = performance.eventLoopUtilization();
  }, CHECK_INTERVAL_MS).unref();
}
