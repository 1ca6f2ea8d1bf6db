/** Runs git for the spec commands. */

import { execFile } from "node:child_process";
import { promisify } from "node:util";

export async function git(cwd: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)("git", ["--literal-pathspecs", ...args], { cwd })).stdout;
}

/**
 * Returns the host and name of a folder's repository, and the folder's path in it. These are the same in
 * every clone. Returns `undefined` without git or a remote.
 */
export async function repositoryLocation(dir: string): Promise<string[] | undefined> {
  try {
    const [remote, path] = await Promise.all([
      git(dir, "config", "--local", "--get", "remote.origin.url"),
      git(dir, "rev-parse", "--show-prefix"),
    ]);
    // Drop the scheme, port and credentials: one clone may use SSH, and another HTTPS with a short-lived
    // token.
    const { host = "", name = "" } =
      /^(?:\w+:\/\/)?(?:[^/]*@)?(?<host>[^/:]*)(?::\d+(?=\/))?[/:]+(?<name>.*?)(?:\.git)?\/*$/.exec(
        remote.trim(),
      )?.groups ?? {};
    return name ? [host.toLowerCase(), name, path.trim()] : undefined;
  } catch {
    return undefined;
  }
}
