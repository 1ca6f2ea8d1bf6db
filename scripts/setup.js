// Installs the dependencies and builds dist/, each only if it is missing or out of date. It must run on a bare clone.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Cladding needs Node.js 20.19 or later, and this is ${process.version}.`);
  process.exit(1);
}

const STAMP = "node_modules/.installed-lock";
const lock = createHash("sha256").update(readFileSync("package-lock.json")).digest("hex");
// npm has just installed the dependencies itself, as it does when it installs from a git URL.
if (["install", "ci"].includes(process.env.npm_command ?? "") && existsSync("node_modules/esbuild"))
  writeFileSync(STAMP, lock);
if (!existsSync(STAMP) || readFileSync(STAMP, "utf8") !== lock) {
  console.error("Installing dependencies");
  const flags = ["--include=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
  // npm's output goes to stderr, so that stdout holds only what the command itself prints.
  const { status } = spawnSync("npm", ["ci", ...flags], { stdio: ["ignore", 2, 2] });
  if (status !== 0) process.exit(1);
  writeFileSync(STAMP, lock);
}

/** Returns a hash of everything that dist/ is built from. */
function hashInputs() {
  const inFolders = ["src", "runtimes", "scripts"].flatMap((dir) =>
    readdirSync(dir, { recursive: true, encoding: "utf8" }).map((name) => `${dir}/${name}`),
  );
  const hash = createHash("sha256").update(lock);
  for (const path of ["package.json", "tsconfig.json", ...inFolders.sort()])
    if (statSync(path, { throwIfNoEntry: false })?.isFile())
      hash.update(`\0${path}\0`).update(readFileSync(path));
  return hash.digest("hex");
}

const BUILD_STAMP = "dist/.inputs";
const inputs = hashInputs();
if (!existsSync(BUILD_STAMP) || readFileSync(BUILD_STAMP, "utf8") !== inputs) {
  await (await import("./bundle.js")).bundle();
  writeFileSync(BUILD_STAMP, inputs);
}
