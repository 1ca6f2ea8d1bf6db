// Runs the formatter, type checker and linters side by side, and stops at the first that fails.
import { spawn } from "node:child_process";
import { once } from "node:events";

/** Each list runs in order. ESLint takes as long as the rest, and has no cache: its rules depend on other files' types. */
const LISTS = [
  ["eslint"],
  [
    "tsc --incremental --tsBuildInfoFile node_modules/.cache/tsc",
    "tsc -p src/console/page",
    "prettier --check --cache --log-level warn .",
    "tsx scripts/generate.ts --check",
    "tsx scripts/check-links.ts",
    "node scripts/ruff.js check",
    "node scripts/ruff.js format --check",
  ],
];

const running = new AbortController();

/** @param {string[]} lines */
async function runInOrder(lines) {
  for (const line of lines) {
    const [program = "", ...args] = line.split(" ");
    const child = spawn(program, args, { stdio: "inherit", signal: running.signal });
    await once(child, "exit");
    if (child.exitCode !== 0) throw new Error(`Failed: ${line}`);
  }
}

await Promise.all(LISTS.map(runInOrder)).catch((/** @type {Error} */ error) => {
  console.error(error.message);
  process.exitCode = 1;
  running.abort();
});
