import { execFile } from "node:child_process";
import { promisify } from "node:util";

export async function git(cwd: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)("git", ["--literal-pathspecs", ...args], { cwd })).stdout;
}

/** A folder's repository and its path in that, spelled alike in every clone. `undefined` without git or a remote. */
export async function placeInRepository(dir: string): Promise<string[] | undefined> {
  try {
    const [remote, path] = await Promise.all([
      git(dir, "config", "--local", "--get", "remote.origin.url"),
      git(dir, "rev-parse", "--show-prefix"),
    ]);
    // One clone comes by SSH, and the next by HTTPS with a token that lasts for one job.
    const { host = "", name = "" } =
      /^(?:\w+:\/\/)?(?:[^/]*@)?(?<host>[^/:]*)(?::\d+(?=\/))?[/:]+(?<name>.*?)(?:\.git)?\/*$/.exec(
        remote.trim(),
      )?.groups ?? {};
    return name ? [host.toLowerCase(), name, path.trim()] : undefined;
  } catch {
    return undefined;
  }
}
