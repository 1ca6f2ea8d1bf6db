/**
 * Vitest's global setup. It gives each integration test file exclusive use of an embedded cluster, so a file
 * may kill or reconfigure a component while other files run. A new cluster is started only when none is free.
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { parseJson } from "../../src/base/data.ts";
import { CLAD, scratch, words } from "./commands.ts";

declare module "vitest" {
  interface ProvidedContext {
    /**
     * A Unix socket that sends a cluster's summary as one line. The client may use the cluster until it
     * disconnects.
     */
    clusterSocket: string;
  }
}

/** A cluster that no file has used for this long is stopped, because it takes CPU from the other tests. */
const MAX_IDLE_MS = 30_000;

/** The cluster is not detached, so that Ctrl-C stops it together with the tests. */
function startCluster(dir: string) {
  const [node = "", ...args] = [...CLAD, ...words("local up --audit -o json --dir", [dir])];
  const up = spawn(node, args, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(up, "exit");
  let output = "";
  const summary = new Promise<unknown>((resolve, reject) => {
    up.stdout.on("data", (chunk: Buffer) => {
      const parsed = parseJson((output += chunk.toString()));
      if (parsed) resolve(parsed);
    });
    void ended.then(() => reject(new Error("the embedded cluster did not start")));
  });
  return { summary, stop: () => (up.kill(), ended) };
}

export default async function setup(project: TestProject) {
  const files = scratch();
  const all: ReturnType<typeof startCluster>[] = [];
  const free: typeof all = [];

  const idleTimers = new Map<(typeof all)[number], NodeJS.Timeout>();

  function release(cluster: (typeof all)[number]): void {
    const stop = () => free.includes(cluster) && void free.splice(free.indexOf(cluster), 1)[0]?.stop();
    free.push(cluster);
    clearTimeout(idleTimers.get(cluster));
    idleTimers.set(cluster, setTimeout(stop, MAX_IDLE_MS).unref());
  }

  function assignCluster(client: Socket): void {
    const cluster = free.shift() ?? startCluster(join(files.dir, `cluster-${all.length + 1}`));
    if (!all.includes(cluster)) all.push(cluster);
    client.on("error", () => undefined).on("close", () => release(cluster));
    cluster.summary.then(
      (summary) => client.resume().write(`${JSON.stringify(summary)}\n`),
      () => client.destroy(),
    );
  }

  const path = join(files.dir, "socket");
  const server = createServer(assignCluster).listen(path);
  await once(server, "listening");
  project.provide("clusterSocket", path);

  return async () => {
    server.close();
    await Promise.all(all.map(({ stop }) => stop()));
    if (process.exitCode && all.length > 0) console.error(`The clusters' logs are in ${files.dir}`);
    else files.remove();
  };
}
