import { SECOND, sleepOrAbort } from "../base/time.ts";
import { socketsOn } from "./proc-net.ts";

/** Routers hear that a pod is going a moment after its kubelet does. */
const QUIET_MS = SECOND;

/**
 * Holds a stopping pod open for exactly as long as routers are connected to its runtime.
 * Stock runtimes drop their requests on SIGTERM, and a kubelet never cuts a `sleepOrAbort` hook short.
 */
export function drainOf(runtimePort: number): () => Promise<void> {
  let waiting: Promise<void> | undefined;
  const untilQuiet = async () => {
    for (
      let quietSince = performance.now();
      performance.now() - quietSince < QUIET_MS;
      await sleepOrAbort(100)
    ) {
      if ((await socketsOn(runtimePort, "established")).length > 0) quietSince = performance.now();
    }
  };
  // Anyone can ask, so all of them share one wait.
  return () => (waiting ??= untilQuiet().finally(() => (waiting = undefined)));
}
