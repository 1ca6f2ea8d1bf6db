import { constants } from "node:fs";
import { access, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** Every bundle lies directly in `dist/`. */
const PACKAGE_ROOT = resolve(dirname(fileURLToPath(import.meta.url)), "..");

/** A file that ships with us. */
export function packaged(path: string): string {
  return join(PACKAGE_ROOT, path);
}

/** For what can be fetched again, and is shared by all of a user's clusters. */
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

/** Every program of this name on PATH, in order. */
export async function onPath(name: string, env = process.env): Promise<string[]> {
  const candidates = (env.PATH ?? "").split(delimiter).flatMap((dir) => (dir ? resolve(dir, name) : []));
  const usable = await Promise.all(candidates.map(isExecutable));
  return candidates.filter((_, i) => usable[i]);
}
