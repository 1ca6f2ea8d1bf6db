/** Measures the memory of one more worker, as a process and as a thread, on the Node.js that the image ships. */

import { spawn } from "node:child_process";
import { join } from "node:path";
import { RUNTIME_VARIABLE } from "../src/api/runtimes.ts";
import { SECOND, sleepOrAbort } from "../src/base/time.ts";
import { ROOT } from "../test/support/commands.ts";
import { range } from "../test/support/load.ts";
import { SHIPPED_NODE_MAJOR, shippedNode } from "../test/support/tools.ts";
import { privateMib } from "./node/processes.ts";
import { rounded, type Benchmark, type Row } from "./report.ts";

const WORKERS = 10;

/** The listener shrinks its heap as the runtime does. The runtime has loaded the libraries of every kind of handler. */
const PROGRAMS = {
  "a bare listener": `require("v8").setFlagsFromString("--expose-gc");
    const gc = require("vm").runInNewContext("gc");
    require("http").createServer().listen(0, "127.0.0.1", () => gc({ type: "major", execution: "sync", flavor: "last-resort" }));`,
  "the runtime": `import(${JSON.stringify(join(ROOT, "dist/node-runtime.js"))});`,
};

/** Returns the anonymous memory of these programs together, once they have been idle for long enough to shrink. */
async function memoryOf(programs: string[]): Promise<number> {
  const env = { [RUNTIME_VARIABLE]: "node", RUNTIME_HOST: "127.0.0.1", RUNTIME_PORT: "0" };
  const node = await shippedNode();
  const children = programs.map((program) => spawn(node, ["-e", program], { env, stdio: "inherit" }));
  await sleepOrAbort(35 * SECOND);
  const mib = privateMib(children.flatMap(({ pid }) => pid ?? []));
  for (const child of children) child.kill("SIGKILL");
  return mib;
}

async function measure([runs, program]: [string, string]): Promise<Row> {
  const threads = (count: number) =>
    `for (let i = 0; i < ${count}; i++) new (require("worker_threads").Worker)(${JSON.stringify(program)}, { eval: true });`;
  const [processes, one, many] = await Promise.all([
    memoryOf(range(0, WORKERS).map(() => program)),
    memoryOf([threads(1)]),
    memoryOf([threads(WORKERS + 1)]),
  ]);
  return {
    runs,
    "on Node.js": SHIPPED_NODE_MAJOR,
    "MiB as a process": rounded(processes / WORKERS),
    "MiB as a thread": rounded((many - one) / WORKERS),
  };
}

export const workers: Benchmark = {
  summary: "the memory of a Node.js worker as a process, and as a thread",
  run: () => Promise.all(Object.entries(PROGRAMS).map(measure)),
};
