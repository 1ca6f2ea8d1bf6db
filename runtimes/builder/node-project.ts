/** Builds a Node.js project for the built-in runtime: installs its dependencies, runs `build`, and prunes. */

import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { isRecord } from "../../src/base/data.ts";
import { messageOf } from "../../src/base/errors.ts";
import { isBelow } from "../../src/base/zip.ts";
import type { DependencyCache } from "./dependency-cache.ts";
import { buildWithManager } from "./package-managers.ts";
import { hashFiles, listSource, readText } from "./source-files.ts";
import { run, withDefaults, type BuildTask } from "./task.ts";

type Fields = Record<string, unknown>;

/** The lock files, each with its package manager. The first one in the source is used. */
const LOCKS = {
  "npm-shrinkwrap.json": "npm",
  "package-lock.json": "npm",
  "pnpm-lock.yaml": "pnpm",
  "yarn.lock": "yarn",
  "bun.lock": "bun",
  "bun.lockb": "bun",
} as const;

/** The settings of package managers. They can hold a registry's token, which a function does not need. */
const SETTINGS_FILE = /(^|\/)\.(npmrc|yarnrc|yarnrc\.yml)$/;

const DEPENDENCY_FIELDS = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];

/** The project's own scripts that `npm install` runs, in order. Each can have a `pre` and a `post` form. */
const INSTALL_EVENTS = ["install", "prepublish", "prepare"];

/** The files that npm reads during an install that runs no script. They include those of local packages. */
const INSTALL_INPUT =
  /(^|\/)(package(-lock)?\.json|npm-shrinkwrap\.json|\.npmrc)$|\.(tgz|tar|tar\.gz|patch)$/;

/** Matches the version of a dependency that comes from Git, such as `user/repo#main`. */
const GIT_VERSION = /^(git[+:@]|(github|gitlab|bitbucket|gist):|[\w-]+\/[\w.-]+(#|$))|\.git(#|$)/;

export async function buildNodeProject(given: BuildTask, cache: DependencyCache): Promise<void> {
  const { source, tempDir } = given;
  if (!existsSync(join(source, "package.json"))) return;
  const task = withDefaults(given, {
    npm_config_audit: "false",
    npm_config_fund: "false",
    npm_config_update_notifier: "false",
    // npm never limits its download cache, so each build has its own.
    npm_config_cache: join(tempDir, "npm"),
  });
  const manifest = await readJson(source, "package.json");
  const [, named, version] = /^(\w+)@(\d[\w.-]*)/.exec(String(manifest.packageManager)) ?? [];
  const lock = lockFileOf(named, task);
  const manager = lock ? LOCKS[lock] : "npm";
  if (manager === "bun")
    throw new Error(
      `The default build cannot read ${lock}. Run "npm install --package-lock-only" and deploy again with package-lock.json, or give your own --buildcmd.`,
    );
  const { files, moduleFolders } = await listSource(source);
  // These were installed on another machine, perhaps for another platform.
  if (manager !== "npm" || hasDependencies(manifest))
    for (const folder of moduleFolders) await rm(join(source, folder), { recursive: true });

  if (lock && manager !== "npm") {
    const hasBuildScript = "build" in fieldsOf(manifest.scripts);
    const project = { manager, version: named === manager ? version : undefined, lock, hasBuildScript };
    await buildWithManager(project, task, cache);
  } else await buildWithNpm(manifest, lock, task, cache);
  for (const file of files) if (SETTINGS_FILE.test(file)) await rm(join(source, file), { force: true });
}

async function buildWithNpm(
  manifest: Fields,
  lock: string | undefined,
  task: BuildTask,
  cache: DependencyCache,
): Promise<void> {
  const scripts = fieldsOf(manifest.scripts);
  const hasWorkspaces = Boolean(manifest.workspaces);
  // Any script may need a tool from `devDependencies`.
  const withDev = hasWorkspaces || "build" in scripts || installScriptsOf(scripts).length > 0;

  if (hasDependencies(manifest)) await installDependencies(manifest, { lock, withDev }, task, cache);
  else await runInstallScripts(manifest, task);
  if ("build" in scripts) await npm(["run", "build"], task);
  if (hasWorkspaces || (withDev && hasDependencies(manifest) && manifest.devDependencies))
    await npm(["prune", "--omit=dev", "--ignore-scripts", "--prefer-offline"], task);
}

/**
 * The cache holds the packages as they are before any script has run. The install scripts run in every build,
 * because they can read and write anything in the source.
 */
async function installDependencies(
  manifest: Fields,
  { lock, withDev }: { lock?: string; withDev: boolean },
  task: BuildTask,
  cache: DependencyCache,
): Promise<void> {
  const { source } = task;
  requireLocalPackages(manifest, source);
  const locked = lock ? fieldsOf((await readJson(source, lock)).packages) : {};
  const { files } = await listSource(source);

  const args = [lock ? "ci" : "install", withDev ? "--include=dev" : "--omit=dev"];
  const versions = [...versionsOf(manifest), ...Object.values(locked).map((each) => fieldsOf(each).resolved)];
  const settings = await npmSettings(task);
  // npm builds these kinds of packages while it installs them, so their scripts cannot be run afterwards.
  if (
    versions.some((version) => GIT_VERSION.test(String(version))) ||
    /install[-_]links/i.test(settings) ||
    files.includes("binding.gyp")
  )
    return installWithNpm(args, lock, task);

  const inputFiles = files.filter((file) => INSTALL_INPUT.test(file));
  const install = async () => {
    await installWithNpm([...args, "--ignore-scripts"], lock, task);
    const written = !lock && existsSync(join(source, "package-lock.json")) ? ["package-lock.json"] : [];
    return [...(await listSource(source)).moduleFolders, ...written];
  };
  await cache.provide(
    { inputs: [settings, await hashFiles(source, inputFiles)], into: source, install },
    task,
  );
  const packages = await packagesToRebuild(source);
  if (packages.length > 0) await npm(["rebuild", ...packages], task);
  await runInstallScripts(manifest, task);
}

/** Returns the name of the lock file to use. It prefers that of the package manager that package.json names. */
function lockFileOf(named: string | undefined, { source, writeLog }: BuildTask) {
  const found = (Object.keys(LOCKS) as (keyof typeof LOCKS)[]).filter((name) =>
    existsSync(join(source, name)),
  );
  const lock = found.find((name) => LOCKS[name] === named && named !== "bun") ?? found[0];
  for (const other of found)
    if (other !== lock) writeLog(`${other} is not used, because the source has ${lock}.`);
  return lock;
}

/** Throws if a `file:` dependency is not in the source. npm would create a broken link and report success. */
function requireLocalPackages(manifest: Fields, source: string): void {
  for (const version of versionsOf(manifest)) {
    if (!/^(file:|\.\.?\/)/.test(version)) continue;
    const path = resolve(source, decodeURI(version.replace(/^file:/, "")));
    if (!isBelow(source, path) || !existsSync(path))
      throw new Error(
        `package.json depends on "${version}", which is not in the source archive. Move it into the project, and include it in --src.`,
      );
  }
}

async function installWithNpm(args: string[], lock: string | undefined, task: BuildTask): Promise<void> {
  const errors: string[] = [];
  const writeLog = (line: string) => {
    // npm follows this error with its whole help text, which would hide the cause.
    if (errors.length > 0 || line.includes("can only install packages when")) errors.push(line);
    else task.writeLog(line);
  };
  await npm(args, { ...task, writeLog }).catch((error: unknown) => {
    if (errors.length === 0) throw error;
    errors.filter((line) => /Missing:|Invalid:/.test(line)).forEach((line) => task.writeLog(line));
    throw new Error(`${lock} does not match package.json. Run "npm install" to update it, and deploy again.`);
  });
}

/** Returns the installed packages that have an install script, and the links to local packages. */
async function packagesToRebuild(source: string): Promise<string[]> {
  const { packages } = await readJson(source, "node_modules/.package-lock.json");
  return Object.entries(fieldsOf(packages))
    .filter(([path, entry]) => {
      const { hasInstallScript, link } = fieldsOf(entry);
      const needsRebuild = hasInstallScript ?? link ?? existsSync(join(source, path, "binding.gyp"));
      return path.includes("node_modules/") && needsRebuild;
    })
    .map(([path]) => `./${path}`);
}

async function runInstallScripts(manifest: Fields, task: BuildTask): Promise<void> {
  if (/^\s*(npm_config_)?ignore[-_]scripts\s*(=\s*true\s*)?$/im.test(await npmSettings(task))) return;
  for (const script of installScriptsOf(fieldsOf(manifest.scripts))) await npm(["run", script], task);
}

/** Returns the scripts to pass to `npm run`, which also runs the `pre` and `post` forms of each. */
function installScriptsOf(scripts: Fields): string[] {
  return INSTALL_EVENTS.flatMap((event) =>
    event in scripts ? [event] : [`pre${event}`, `post${event}`].filter((name) => name in scripts),
  );
}

/** Returns the settings of the project's and the user's `.npmrc` and of the container's variables, as lines. */
async function npmSettings({ source, env }: BuildTask): Promise<string> {
  const userFile = env.NPM_CONFIG_USERCONFIG ?? env.npm_config_userconfig ?? join(homedir(), ".npmrc");
  const variables = Object.entries(env).filter(([name]) => /^npm_config_(?!cache$)/i.test(name));
  const files = await Promise.all([join(source, ".npmrc"), userFile].map(readText));
  return [...files, ...variables.map((variable) => variable.join("="))].join("\n");
}

function npm(args: string[], task: BuildTask): Promise<void> {
  task.writeLog(`$ npm ${args.join(" ")}`);
  return run(["npm", ...args], task);
}

function hasDependencies(manifest: Fields): boolean {
  return Boolean(manifest.workspaces) || versionsOf(manifest).length > 0;
}

function versionsOf(manifest: Fields): string[] {
  return DEPENDENCY_FIELDS.flatMap((field) => Object.values(fieldsOf(manifest[field])).map(String));
}

function fieldsOf(value: unknown): Fields {
  return isRecord(value) ? value : {};
}

async function readJson(source: string, name: string): Promise<Fields> {
  if (!existsSync(join(source, name))) return {};
  const text = await readText(join(source, name));
  try {
    return fieldsOf(JSON.parse(text));
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${messageOf(error)}`, { cause: error });
  }
}
