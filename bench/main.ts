import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { messageOf } from "../src/base/errors.ts";
import { table } from "../src/cli/support/output.ts";
import { scratch } from "../test/support/commands.ts";
import { archive } from "./archive.ts";
import { cold } from "./cold.ts";
import { propagation } from "./propagation.ts";
import { start } from "./start.ts";
import { tenants } from "./tenants.ts";
import { warm } from "./warm.ts";

const BENCHMARKS = new Map(Object.entries({ warm, cold, start, tenants, propagation, archive }));

const args = process.argv.slice(2);
const name = args.find((arg) => !arg.startsWith("-")) ?? "";
const benchmark = BENCHMARKS.get(name);
if (!benchmark) {
  const choices = table([...BENCHMARKS].map(([each, { summary }]) => [each, summary]));
  console.error(`Usage: npm run bench -- NAME [--json]\n\n${choices}`);
  process.exit(1);
}

const machine = `${availableParallelism()} cores (${cpus()[0]?.model ?? "unknown"}), Node.js ${process.version}`;
const files = scratch();
try {
  const rows = await benchmark.run(join(files.dir, "cluster"));
  const cells = [Object.keys(rows[0] ?? {}), ...rows.map((row) => Object.values(row).map(String))];
  console.log(
    args.includes("--json")
      ? JSON.stringify({ name, machine, rows }, null, 2)
      : `${machine}\n\n${table(cells)}`,
  );
} catch (error) {
  console.error(`Error: ${messageOf(error)}`);
  process.exitCode = 1;
} finally {
  files.remove();
}
