/** Finds etcd and the Kubernetes programs for the embedded cluster, and installs those that are missing. */

import { copyFile, mkdir, mkdtemp, readdir, rename, rm, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { ignoreMissing, messageOf, UserError } from "../../base/errors.ts";
import { MINUTE } from "../../base/time.ts";
import { run } from "../child-process.ts";
import { cacheDir, isExecutable, onPath } from "../paths.ts";
import type { Progress } from "../progress.ts";
import { programGroups, OLDEST_KUBERNETES_MINOR, type Program, type ProgramGroup } from "./versions.ts";
import { condaInstall, findCondaTool } from "./conda.ts";
import { download } from "./download.ts";

export type Binaries = Record<Program, string>;

interface LocateOptions {
  env: NodeJS.ProcessEnv;
  progress: Progress;
  signal: AbortSignal;
}

const BIN_DIR_VARIABLE = "CLADDING_BIN_DIR";

/**
 * Returns the path of each program. It looks in CLADDING_BIN_DIR if that is set. Otherwise it looks on PATH
 * and then in the cache, and installs missing programs into the cache.
 */
export async function locateBinaries(options: LocateOptions): Promise<Binaries> {
  const cache = join(cacheDir(options.env), "bin");
  const found: [Program, string][] = [];
  const missing: ProgramGroup[] = [];

  for (const group of programGroups(options.env)) {
    const cached = group.programs.map((program) => join(cache, group.name, program));
    const paths = (await findInstalled(group, options)) ?? cached;
    if (!(await Promise.all(paths.map(isExecutable))).every(Boolean)) missing.push(group);
    found.push(...group.programs.map((program, i): [Program, string] => [program, paths[i] ?? ""]));
  }
  if (missing.length > 0) await install(missing, cache, options);
  return Object.fromEntries(found) as Binaries;
}

/**
 * Returns the group's paths in CLADDING_BIN_DIR or on PATH, or `undefined` if a program is missing or too
 * old.
 */
async function findInstalled(
  { programs }: ProgramGroup,
  { env, signal, progress }: LocateOptions,
): Promise<string[] | undefined> {
  const dir = env[BIN_DIR_VARIABLE];
  const paths = [];
  for (const program of programs) {
    const [path] = await onPath(program, dir ? { PATH: dir } : env);
    if (!path && dir)
      throw new UserError(
        `${dir} has no ${program}. Put it there, or unset ${BIN_DIR_VARIABLE} to have it fetched.`,
      );
    if (!path) return undefined;
    paths.push(path);
  }
  if (dir || programs[0] !== "kube-apiserver") return paths;

  const minor = /v1\.(\d+)/.exec((await run([paths[0] ?? "", "--version"], signal)).output)?.[1];
  if (Number(minor) >= OLDEST_KUBERNETES_MINOR) return paths;
  progress.step(`Ignoring ${paths[0] ?? ""}, which is older than Kubernetes 1.${OLDEST_KUBERNETES_MINOR}`);
  return undefined;
}

/**
 * Installs each group in a temporary folder and then renames it, so that an interruption leaves no partial
 * install.
 */
async function install(groups: ProgramGroup[], cache: string, options: LocateOptions): Promise<void> {
  await mkdir(cache, { recursive: true });
  await removeOldTempDirs(cache);
  const scratch = await mkdtemp(join(cache, ".scratch-"));
  try {
    const fromConda = await tryConda(groups, join(scratch, "conda"), options);
    for (const group of groups) {
      const [staged, final] = [join(scratch, group.name), join(cache, group.name)];
      await mkdir(staged);
      for (const program of group.programs) {
        if (fromConda) await copyFile(join(fromConda, program), join(staged, program));
        else await fetchRelease(group, program, staged, options);
      }
      // The folder exists if another process installed it first, or if someone deleted one of its programs.
      await rename(staged, final).catch(() =>
        Promise.all(group.programs.map((name) => rename(join(staged, name), join(final, name)))),
      );
    }
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function tryConda(
  groups: ProgramGroup[],
  dir: string,
  { env, progress, signal }: LocateOptions,
): Promise<string | undefined> {
  const tool = await findCondaTool(env);
  if (!tool) return undefined;
  const packages = groups.map(({ condaPackage }) => condaPackage);
  progress.step(
    `Installing ${packages.join(", ")} from conda-forge with ${basename(tool)} (first start only)`,
  );
  return condaInstall(tool, packages, dir, signal).catch((error: unknown) => {
    signal.throwIfAborted();
    progress.step(`${basename(tool)} could not install them: ${messageOf(error)}`);
    return undefined;
  });
}

async function fetchRelease(
  group: ProgramGroup,
  program: Program,
  dir: string,
  { progress, signal }: LocateOptions,
): Promise<void> {
  const { member, ...release } = group.release(program);
  const path = join(dir, member ? "release.tar.gz" : program);
  try {
    if (process.platform !== "linux") throw new Error("its official release is for Linux only");
    progress.step(`Downloading ${release.url} (first start only)`);
    await download(release, path, progress, signal);
    if (!member) return;
    const { ok, output } = await run(
      ["tar", "-xzf", path, "-C", dir, "--strip-components=1", member],
      signal,
    );
    if (!ok) throw new Error(output);
    await rm(path);
  } catch (error) {
    signal.throwIfAborted();
    throw new UserError(
      `${program} is not installed and could not be downloaded: ${messageOf(error)}\n` +
        `Try again, install micromamba so that it comes from conda-forge, or put it on PATH.`,
    );
  }
}

/** Removes temporary folders older than a day, which a killed process left behind. */
async function removeOldTempDirs(cache: string): Promise<void> {
  for (const name of (await readdir(cache)).filter((each) => each.startsWith(".scratch-"))) {
    const changed = (await stat(join(cache, name)).catch(ignoreMissing))?.mtimeMs ?? Date.now();
    if (Date.now() - changed > 24 * 60 * MINUTE)
      await rm(join(cache, name), { recursive: true, force: true });
  }
}
