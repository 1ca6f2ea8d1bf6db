/**
 * Builds a Python project for the built-in runtime. It puts the dependencies at the top of the source folder, from
 * where the runtime imports.
 */

import { existsSync, statSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, symlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { isBelow } from "../../src/base/zip.ts";
import type { DependencyCache } from "./dependency-cache.ts";
import { hashFiles, listSource, readText } from "./source-files.ts";
import { outputOf, run, withDefaults, type BuildTask } from "./task.ts";

/** The version of uv that is installed for a project that needs it. */
export const UV = "uv==0.14.0";

/** The lock files that the builder cannot read, each with the command that writes it as requirements.txt. */
const OTHER_LOCKS = {
  "poetry.lock": "poetry export --output requirements.txt",
  "pdm.lock": "pdm export --prod --output requirements.txt",
  "Pipfile.lock": "pipenv requirements > requirements.txt",
};

const PIP_INSTALL = ["python3", "-m", "pip", "install"];

/** Prints a `Pyproject`. Python has a TOML parser since 3.11, and before that pip has one. */
const READ_PYPROJECT = `
import json, sys
try:
    import tomllib
except ImportError:
    from pip._vendor import tomli as tomllib
try:
    content = tomllib.loads(open("pyproject.toml", encoding="utf-8-sig").read())
except ValueError as error:
    sys.exit(f"pyproject.toml is not valid TOML: {error}")
print(json.dumps(content, default=str))
`;

interface Pyproject {
  project?: { dependencies?: unknown; dynamic?: string[] };
  tool?: { uv?: { sources?: object; index?: object }; poetry?: { dependencies?: object } };
}

/** A way to install a project's dependencies. */
interface Installer {
  /** The files that decide what is installed, or `all` if that can be any file of the source. */
  reads: string[] | "all";
  /** Installs the dependencies into the new folder `target`. */
  install: (target: string) => Promise<void>;
}

export async function buildPythonProject(given: BuildTask, cache: DependencyCache): Promise<void> {
  const { source, tempDir } = given;
  if (!statSync(source).isDirectory()) return;
  const task = withDefaults(given, {
    PIP_DISABLE_PIP_VERSION_CHECK: "1",
    PIP_NO_CACHE_DIR: "1",
    PIP_PROGRESS_BAR: "off",
    PIP_ROOT_USER_ACTION: "ignore",
    // With this variable, a .pyc file records a hash of its source and not its time, which a zip does not keep.
    // The runtime then need not compile the dependencies in every cold start.
    SOURCE_DATE_EPOCH: "946684800",
  });
  const installer = await installerOf(task);
  const target = join(tempDir, "dependencies");
  if (installer) {
    const files = installer.reads === "all" ? (await listSource(source)).files : installer.reads;
    const inputs = await hashFiles(source, [...files, ...settingsFiles(task)]);
    const install = () => installer.install(target).then(() => ["dependencies"]);
    await cache.provide({ inputs, into: tempDir, install }, task);
  }
  await linkSrcLayout(source);
  if (existsSync(target)) await moveInto(target, source, task);
}

async function installerOf(task: BuildTask): Promise<Installer | undefined> {
  const has = (name: string) => existsSync(join(task.source, name));
  const chosen = ["requirements.txt", "uv.lock"].find(has);
  for (const [lock, command] of Object.entries({ "uv.lock": "", ...OTHER_LOCKS })) {
    if (lock === chosen || !has(lock)) continue;
    if (!chosen)
      throw new Error(`The default build cannot read ${lock}. Run "${command}", and deploy again.`);
    task.writeLog(`${lock} is not used, because the source has ${chosen}.`);
  }
  if (chosen === "requirements.txt") {
    if (has("pyproject.toml")) task.writeLog("The dependencies come from requirements.txt.");
    return pipInstaller(await readRequirements(join(task.source, chosen)), chosen, task);
  }
  if (chosen) return uvInstaller(true, task);
  return has("pyproject.toml") ? pyprojectInstaller(task) : undefined;
}

async function pyprojectInstaller(task: BuildTask): Promise<Installer | undefined> {
  const output = await outputOf(["python3", "-I", "-c", READ_PYPROJECT], task);
  const { project, tool } = JSON.parse(output.replaceAll("\n", "")) as Pyproject;
  // pip ignores these settings, and would take a package of the same name from its own index.
  if (tool?.uv?.sources ?? tool?.uv?.index) return uvInstaller(false, task);
  const { dependencies, dynamic } = project ?? {};
  // Only the project's build backend knows these dependencies, so pip must install the project itself.
  if (!dependencies && (dynamic?.includes("dependencies") || tool?.poetry?.dependencies))
    return pipInstaller(".", "pyproject.toml", task);
  if (!dependencies) return undefined;
  if (!Array.isArray(dependencies))
    throw new Error('In pyproject.toml, project.dependencies must be a list, such as ["fastapi>=0.115"].');
  return dependencies.length > 0 ? pipInstaller(dependencies.join("\n"), "pyproject.toml", task) : undefined;
}

/** `requirements` is text in the format of requirements.txt, which comes from the file `origin`. */
async function pipInstaller(requirements: string, origin: string, task: BuildTask): Promise<Installer> {
  const named = await filesNamedIn(requirements, task.source, task.source);
  // An editable install only points to the source folder, which has another path in a function's pod.
  const installable = requirements.replace(/^\s*(-e|--editable)[\s=]+/gm, "");
  return {
    reads: named === "all" ? named : [origin, ...named],
    async install(target) {
      // The file is in the source folder, because pip resolves `-r` from the file that contains it.
      const isAsGiven = origin === "requirements.txt" && installable === requirements;
      const file = isAsGiven ? origin : ".cladding-requirements.txt";
      if (!isAsGiven) await writeFile(join(task.source, file), installable);
      task.writeLog(`Installing the dependencies in ${origin} with pip.`);
      await mkdir(target);
      await run([...PIP_INSTALL, "--requirement", file, "--target", target], task);
      if (!isAsGiven) await rm(join(task.source, file));
    },
  };
}

/** Returns the source's files that requirements name, also indirectly, or `all` if they name a folder. */
async function filesNamedIn(
  requirements: string,
  folder: string,
  source: string,
  found = new Set<string>(),
): Promise<string[] | "all"> {
  const text = requirements.replace(/(^|\s)#.*/g, "");
  // These can name a path that the words below do not show: a URL, a variable, or a path with a space.
  if (/file:|\$\{|^[^;\n]*["']|^\s*\.[^;\n]* \S/m.test(text)) return "all";
  const words = text.split(/(?:^|\s)-[rcf]|[\s=@;[]/).filter(Boolean);
  for (const path of words.flatMap((word) => [resolve(source, word), resolve(folder, word)])) {
    if (!isBelow(source, path) || found.has(path) || !existsSync(path)) continue;
    if (statSync(path).isDirectory()) return "all";
    found.add(path);
    if (/\.(whl|zip|gz|tgz|bz2)$/.test(path)) continue;
    if ((await filesNamedIn(await readRequirements(path), dirname(path), source, found)) === "all")
      return "all";
  }
  return [...found].map((path) => relative(source, path));
}

/** Reads UTF-16 as pip does, because `pip freeze > requirements.txt` writes it in Windows PowerShell. */
async function readRequirements(path: string): Promise<string> {
  const bytes = await readFile(path);
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  return new TextDecoder(encoding).decode(bytes);
}

async function uvInstaller(isLocked: boolean, given: BuildTask): Promise<Installer> {
  const { source, tempDir } = given;
  const lock = await readText(join(source, "uv.lock"));
  const hasLocalPackages = /\b(path|directory|editable|virtual|registry) = "(?!\."|https?:)/.test(lock);
  const [tools, venv] = [join(tempDir, "uv"), join(tempDir, "venv")];
  const task = { ...given, env: { ...given.env, UV_PROJECT_ENVIRONMENT: venv } };
  return {
    reads: isLocked && !hasLocalPackages ? ["pyproject.toml", "uv.lock", "uv.toml"] : "all",
    async install(target) {
      task.writeLog(`Installing the dependencies in ${isLocked ? "uv.lock" : "pyproject.toml"} with uv.`);
      await run([...PIP_INSTALL, "--quiet", "--target", tools, UV], task);
      const python = await outputOf(["python3", "-I", "-c", "import sys; print(sys.executable)"], task);
      const options = ["--no-default-groups", "--no-install-project", "--no-editable", "--compile-bytecode"];
      const command = [join(tools, "bin/uv"), "sync", ...options, "--no-cache", "--system-certs"];
      await run([...command, "--python", python, ...(isLocked ? ["--locked"] : [])], task);
      const [version = ""] = await readdir(join(venv, "lib"));
      await rename(join(venv, "lib", version, "site-packages"), target);
    },
  };
}

/** Returns the settings files outside the source, which a mounted Secret or ConfigMap can change at any time. */
function settingsFiles({ env }: BuildTask): string[] {
  const inHome = [".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"];
  const named = [env.PIP_CONFIG_FILE, env.PIP_CONSTRAINT, env.UV_CONFIG_FILE].flatMap((path) => path ?? []);
  return [...named, "/etc/pip.conf", "/etc/uv/uv.toml", ...inHome.map((path) => join(homedir(), path))];
}

/** Makes the modules in `src/` importable by their own names, as installing the project would. */
async function linkSrcLayout(source: string): Promise<void> {
  const src = join(source, "src");
  if (!statSync(src, { throwIfNoEntry: false })?.isDirectory() || existsSync(join(src, "__init__.py")))
    return;
  for (const name of await readdir(src))
    if (/^\w+(\.py)?$/.test(name) && !existsSync(join(source, name)))
      await symlink(join("src", name), join(source, name));
}

/** Moves the dependencies into the source folder. The project's own files take precedence. */
async function moveInto(dependencies: string, source: string, task: BuildTask): Promise<void> {
  for (const name of await readdir(dependencies)) {
    if (!existsSync(join(source, name))) await rename(join(dependencies, name), join(source, name));
    else if (!["bin", "__pycache__"].includes(name))
      task.writeLog(`The source has its own ${name}, which is used in place of the installed one.`);
  }
}
