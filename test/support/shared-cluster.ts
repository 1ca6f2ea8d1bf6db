import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { parseJson } from "../../src/base/data.ts";
import type { Summary } from "../../src/local/state.ts";
import { CLAD, scratch } from "./commands.ts";

declare module "vitest" {
  interface ProvidedContext {
    cluster: Summary;
  }
}

/** Starts the cluster that the integration tests share. Not detached, so Ctrl-C ends it with the tests. */
export default async function setup(project: TestProject) {
  const files = scratch();
  const [node = "", ...args] = [
    ...CLAD,
    "local",
    "up",
    "--audit",
    "-o",
    "json",
    "--dir",
    join(files.dir, "cluster"),
  ];
  const up = spawn(node, args, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(up, "exit");

  let output = "";
  const summary = await new Promise<Summary>((resolve, reject) => {
    up.stdout.on(
      "data",
      (chunk: Buffer) => parseJson((output += chunk.toString())) && resolve(JSON.parse(output) as Summary),
    );
    void ended.then(() => reject(new Error("the embedded cluster did not start")));
  });
  project.provide("cluster", summary);

  return async () => {
    up.kill();
    await ended;
    if (process.exitCode) console.error(`The cluster's logs are in ${join(summary.dir, "logs")}`);
    else files.remove();
  };
}
