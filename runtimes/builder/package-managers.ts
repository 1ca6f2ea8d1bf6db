/** Builds a Node.js project that uses pnpm or Yarn, with that program and a frozen lock file. */

import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { DependencyCache } from "./dependency-cache.ts";
import { hashFiles, listSource, readText } from "./source-files.ts";
import { run, withDefaults, type BuildTask } from "./task.ts";

interface ManagedProject {
  manager: "pnpm" | "yarn";
  /** The name of the lock file. */
  lock: string;
  /** The version that `packageManager` in package.json names. */
  version?: string;
  hasBuildScript: boolean;
}

interface Program {
  /** The npm package that has the program. */
  npmPackage: string;
  install: string;
  /** The arguments that remove the dev dependencies. */
  prune: string;
  /** Whether `prune` also undoes what scripts have changed in the other packages. */
  revertsChanges?: boolean;
  env: NodeJS.ProcessEnv;
}

/**
 * The cache holds the program and its downloads, and not `node_modules`. The program therefore checks the lock
 * file and runs the install scripts in every build.
 */
export async function buildWithManager(
  project: ManagedProject,
  given: BuildTask,
  cache: DependencyCache,
): Promise<void> {
  const { source, tempDir } = given;
  const [{ lock }, home] = [project, join(tempDir, "manager")];
  const program = programOf(project, await readText(join(source, lock)), join(home, "downloads"));
  const PATH = `${join(home, "node_modules/.bin")}:${given.env.PATH ?? ""}`;
  const task = withDefaults({ ...given, env: { ...given.env, PATH } }, { CI: "true", ...program.env });
  const manage = (args: string) => {
    task.writeLog(`$ ${project.manager} ${args}`);
    return run([project.manager, ...args.split(" ")], task);
  };

  let installed: Promise<void> | undefined;
  const install = async () => {
    await mkdir(home);
    // The project's settings may name the registry to get the program from.
    await writeFile(join(home, ".npmrc"), await readText(join(source, ".npmrc")));
    task.writeLog(`Installing ${program.npmPackage}, because the source has ${lock}.`);
    await run(["npm", "install", "--loglevel=error", "--prefix", home, program.npmPackage], given);
    await (installed = manage(program.install));
    return ["manager"];
  };
  const inputs = [program.npmPackage, await hashFiles(source, [lock, ".npmrc", ".yarnrc", ".yarnrc.yml"])];
  await cache.provide({ inputs, into: tempDir, install }, task);
  await (installed ?? manage(program.install));
  if (project.hasBuildScript) await manage("run build");
  const prune = () => manage(program.prune);
  await (program.revertsChanges ? keepingChanges(prune, task) : prune());
}

/** Uses `prune` only to learn which packages are needed, and deletes the others from the installed ones. */
async function keepingChanges(prune: () => Promise<void>, { source, tempDir }: BuildTask): Promise<void> {
  const folders = (await listSource(source)).moduleFolders.map((folder, i) => ({
    path: join(source, folder),
    installed: join(tempDir, `installed-${i}`),
  }));
  for (const { path, installed } of folders) await rename(path, installed);
  await prune();
  for (const { path, installed } of folders) {
    await deleteUnneeded(installed, path);
    await rm(path, { recursive: true, force: true });
    await rename(installed, path);
  }
}

/** A name that begins with a dot is not a package. Prisma, for example, generates `.prisma`. */
async function deleteUnneeded(installed: string, needed: string): Promise<void> {
  for (const name of await readdir(installed)) {
    if (name.startsWith("@")) await deleteUnneeded(join(installed, name), join(needed, name));
    else if (!name.startsWith(".") && !existsSync(join(needed, name)))
      await rm(join(installed, name), { recursive: true });
  }
}

/** Each program is set to write a `node_modules` that needs no file outside the source. */
function programOf({ manager, version }: ManagedProject, lock: string, downloads: string): Program {
  if (manager === "pnpm") {
    // The layout is not set to `hoisted`, because pruning then moves packages and loses what their scripts built.
    const settings = {
      enable_global_virtual_store: "false",
      modules_cache_max_age: "0",
      package_import_method: "copy",
      side_effects_cache: "false",
      update_notifier: "false",
      store_dir: join(downloads, "store"),
      cache_dir: join(downloads, "metadata"),
    };
    // pnpm 11 has changed the prefix of its variables.
    const variables = Object.entries(settings).flatMap(([name, value]) =>
      ["npm", "pnpm"].map((prefix) => [`${prefix}_config_${name}`, value] as const),
    );
    return {
      npmPackage: `pnpm@${version ?? "10"}`,
      install: "install --frozen-lockfile --prod=false",
      prune: "install --frozen-lockfile --prod --ignore-scripts",
      env: Object.fromEntries(variables),
    };
  }
  // Only the lock files of Yarn 2 and later have this key.
  if (!/^__metadata:/m.test(lock))
    return {
      npmPackage: `yarn@${version ?? "1"}`,
      install: "install --frozen-lockfile --production=false",
      prune: "install --frozen-lockfile --production --ignore-scripts",
      revertsChanges: true,
      env: { YARN_CACHE_FOLDER: downloads },
    };
  return {
    npmPackage: `@yarnpkg/cli-dist@${version ?? "4"}`,
    install: "install --immutable",
    prune: "workspaces focus --all --production",
    env: { YARN_GLOBAL_FOLDER: downloads, YARN_NODE_LINKER: "node-modules" },
  };
}
