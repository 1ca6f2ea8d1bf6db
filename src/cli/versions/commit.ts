/** Finds the Git commit of the code that a command deploys. */

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { MIB } from "../../base/streams.ts";
import type { CODE } from "../archive/code.ts";
import type { Values } from "../framework/flags.ts";

/** A deploy does not wait longer for git, which runs while the code is packed. */
const GIT_TIMEOUT_MS = 3 * SECOND;

/**
 * Returns a function that gives the commit that files are checked out at, with `-dirty` if their repository has
 * uncommitted changes. Files have no commit unless all are in one repository. A path can be a glob.
 */
export function commitFinder(): (paths: string[]) => Promise<string | undefined> {
  const commits = new Map<string, Promise<string | undefined>>();
  return async (paths) => {
    const [repository, ...others] = new Set(paths.map((path) => repositoryOf(resolve(path))));
    if (!repository || others.length > 0) return undefined;
    return getOrCreate(commits, repository, () => commitOfRepository(repository));
  };
}

export async function commitOfCode(flags: Partial<Values<typeof CODE>>): Promise<string | undefined> {
  const inputs = [flags.code ?? [], flags.deployarchive ?? [], flags.sourcearchive ?? []].flat();
  return inputs.some((input) => /^https?:\/\//.test(input)) ? undefined : commitFinder()(inputs);
}

function repositoryOf(path: string): string | undefined {
  if (existsSync(join(path, ".git"))) return path;
  return dirname(path) === path ? undefined : repositoryOf(dirname(path));
}

async function commitOfRepository(cwd: string): Promise<string | undefined> {
  const args = [
    "--no-optional-locks",
    "status",
    "--porcelain=v2",
    "--branch",
    "--no-ahead-behind",
    "-unormal",
  ];
  const options = { cwd, timeout: GIT_TIMEOUT_MS, maxBuffer: 64 * MIB };
  const { stdout } = await promisify(execFile)("git", args, options).catch(() => ({ stdout: "" }));
  const [, commit] = /^# branch\.oid ([0-9a-f]+)$/m.exec(stdout) ?? [];
  return commit && /^[^#]/m.test(stdout) ? `${commit}-dirty` : commit;
}
