// Runs a pinned ruff with the given arguments, installing it on first use.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";

const VERSION = "0.17.8";
const venv = `node_modules/.cache/ruff-${VERSION}`;

/** @param {string} program @param {string[]} args */
function run(program, args) {
  const { status, error } = spawnSync(program, args, { stdio: "inherit" });
  if (error) console.error(`Checking the Python code needs ${program}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}

if (!existsSync(`${venv}/bin/ruff`)) {
  run("python3", ["-m", "venv", venv]);
  run(`${venv}/bin/pip`, ["install", "--quiet", `ruff==${VERSION}`]);
}
run(`${venv}/bin/ruff`, [...process.argv.slice(2), "--no-cache", "runtimes", "examples", "templates"]);
