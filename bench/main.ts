/** Runs the benchmarks that are named on the command line, and prints their results. */

import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { messageOf } from "../src/base/errors.ts";
import { table } from "../src/cli/output/printers.ts";
import { scratch, succeed } from "../test/support/commands.ts";
import { shippedNode } from "../test/support/tools.ts";
import { archive } from "./archive.ts";
import { backlog } from "./backlog.ts";
import { SCENARIOS } from "./scenarios/all.ts";
import { dev } from "./dev.ts";
import { growth } from "./growth.ts";
import { neighbours } from "./neighbours.ts";
import { Runner } from "./node/runner.ts";
import { propagation } from "./propagation.ts";
import { runtimes } from "./runtimes.ts";
import { start } from "./start.ts";
import { builds } from "./builds.ts";
import { commands } from "./commands.ts";
import { inspection } from "./inspection.ts";
import { queues } from "./queues.ts";
import { traffic } from "./traffic.ts";
import { workers } from "./workers.ts";

const BENCHMARKS = [
  ...Object.entries({ start, growth, propagation, archive, neighbours, dev, runtimes, backlog }),
  ...Object.entries({ commands, builds, traffic, queues, inspection, workers }),
  ...SCENARIOS,
];

const args = process.argv.slice(2);
const names = new Set(args.filter((arg) => !arg.startsWith("-")));
const chosen = BENCHMARKS.filter(([name]) => names.has(name));
if (names.size === 0 || chosen.length < names.size) {
  const choices = table(BENCHMARKS.map(([name, { summary }]) => [name, summary]));
  console.error(`Usage: npm run bench -- NAME... [--json]\n\n${choices}`);
  process.exit(1);
}

const cores = `${availableParallelism()} cores (${cpus()[0]?.model ?? "unknown"})`;
const files = scratch();
const runner = new Runner(files.dir);
for (const [name, benchmark] of chosen) {
  try {
    const rows = await ("run" in benchmark
      ? benchmark.run(join(files.dir, name))
      : runner.run(name, benchmark));
    const node = "run" in benchmark ? process.execPath : await shippedNode();
    const machine = `${cores}, Node.js ${(await succeed([node, "--version"])).trim()}`;
    const cells = [Object.keys(rows[0] ?? {}), ...rows.map((row) => Object.values(row).map(String))];
    console.log(
      args.includes("--json")
        ? JSON.stringify({ name, machine, rows }, null, 2)
        : `${name}, on ${machine}\n\n${table(cells)}\n`,
    );
  } catch (error) {
    console.error(`Error in ${name}: ${messageOf(error)}`);
    process.exitCode = 1;
    // Stop the nodes, because other platforms may still be running the failed scenario.
    await runner.close();
  }
}
await runner.close();
files.remove();
