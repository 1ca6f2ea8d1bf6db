/** Locates Cladding's packaged files, its cache and state folders, and programs on PATH. */

import { constants } from "node:fs";
import { access, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** The root of the npm package. Every bundle is directly in `dist/`. */
const PACKAGE_ROOT = resolve(dirname(fileURLToPath(import.meta.url)), "..");

/** Returns the absolute path of a file in Cladding's package. */
export function packaged(path: string): string {
  return join(PACKAGE_ROOT, path);
}

/** Returns the folder for downloads, which all of a user's clusters share. */
export function cacheDir(env = process.env): string {
  return join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "cladding");
}

export function defaultClusterDir(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), ".local", "state"), "cladding", "local");
}

export async function isExecutable(path: string): Promise<boolean> {
  return access(path, constants.X_OK).then(
    async () => (await stat(path)).isFile(),
    () => false,
  );
}

/** Returns every executable with this name on PATH, in order. */
export async function onPath(name: string, env = process.env): Promise<string[]> {
  const candidates = (env.PATH ?? "").split(delimiter).flatMap((dir) => (dir ? resolve(dir, name) : []));
  const usable = await Promise.all(candidates.map(isExecutable));
  return candidates.filter((_, i) => usable[i]);
}
