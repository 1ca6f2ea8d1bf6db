import { readFile } from "node:fs/promises";
import { SECOND, sleep } from "../base/time.ts";

/** Routers hear that a pod is going a moment after its kubelet does. */
const QUIET_MS = SECOND;

const ESTABLISHED = "01";

/**
 * Holds a stopping pod open for exactly as long as routers are connected to its runtime.
 * Stock runtimes drop their requests on SIGTERM, and a kubelet never cuts a `sleep` hook short.
 */
export function drainOf(runtimePort: number): () => Promise<void> {
  let waiting: Promise<void> | undefined;
  const untilQuiet = async () => {
    for (let quietSince = performance.now(); performance.now() - quietSince < QUIET_MS; await sleep(100)) {
      if (await hasConnections(runtimePort)) quietSince = performance.now();
    }
  };
  // Anyone can ask, so all of them share one wait.
  return () => (waiting ??= untilQuiet().finally(() => (waiting = undefined)));
}

/** A pod's containers share one network namespace, so our table of sockets is the runtime's too. */
async function hasConnections(port: number): Promise<boolean> {
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/net/${name}`, "utf8").catch(() => "")),
  );
  return tables
    .join("\n")
    .split("\n")
    .some((row) => {
      const [, local = "", , state] = row.trim().split(/\s+/);
      return state === ESTABLISHED && parseInt(local.split(":")[1] ?? "", 16) === port;
    });
}
