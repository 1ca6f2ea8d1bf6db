/** Delays the shutdown of a function pod until its requests have finished. */

import { SECOND, sleepOrAbort } from "../base/time.ts";
import { socketsOn } from "./proc-net.ts";

/**
 * How long the runtime must have no connections. Routers see a pod's deletion slightly after its kubelet
 * does.
 */
const QUIET_MS = SECOND;

/**
 * Returns a function that waits until no router is connected to the runtime. The runtime's `preStop` hook
 * calls it.
 *
 * Fission's runtimes drop their requests on SIGTERM. A `sleep` hook would prevent that too, but the kubelet
 * always waits for its full duration.
 */
export function createDrainWaiter(portsOf: () => Promise<number[]>): () => Promise<void> {
  let waiting: Promise<void> | undefined;
  const untilQuiet = async () => {
    let quietSince = performance.now();
    for (; performance.now() - quietSince < QUIET_MS; await sleepOrAbort(100))
      if ((await socketsOn(await portsOf(), "established")).length > 0) quietSince = performance.now();
  };
  // The route is not authenticated, so concurrent callers share one polling loop.
  return () => (waiting ??= untilQuiet().finally(() => (waiting = undefined)));
}
