/** Provides helpers for the benchmarks that run on the embedded cluster. */

import { startLocal, stopLocal, TestCluster } from "../test/support/cluster.ts";

export const TENANT = "bench";

/** Runs `work` on a new embedded cluster with one tenant and a Node.js pool of 3. */
export async function withCluster<T>(dir: string, work: (cluster: TestCluster) => Promise<T>): Promise<T> {
  const cluster = await TestCluster.connect(await startLocal(dir, "--empty"));
  try {
    await cluster.tenant(TENANT);
    await cluster.environment(TENANT, "node", { poolsize: 3 });
    return await work(cluster);
  } finally {
    cluster.kube.close();
    await stopLocal(dir);
  }
}

export function requireSuccess({ status, text }: { status: number; text: string }): void {
  if (status >= 300) throw new Error(`a request failed with ${status}: ${text}`);
}
