/** Installs programs from conda-forge with micromamba, mamba, conda or pixi. */

import { basename, join } from "node:path";
import { lastLines, run } from "../child-process.ts";
import { onPath } from "../paths.ts";

export async function findCondaTool(env: NodeJS.ProcessEnv): Promise<string | undefined> {
  const found = await Promise.all(["micromamba", "mamba", "conda", "pixi"].map((name) => onPath(name, env)));
  return found.flat()[0];
}

/**
 * Installs packages under `dir`, only from conda-forge, and returns the folder that contains their programs.
 */
export async function condaInstall(
  tool: string,
  packages: string[],
  dir: string,
  signal: AbortSignal,
): Promise<string> {
  const isPixi = basename(tool) === "pixi";
  const channel = ["--channel", "conda-forge"];
  const commands = isPixi
    ? [
        [tool, "init", dir, ...channel],
        [tool, "add", "--manifest-path", join(dir, "pixi.toml"), ...packages],
      ]
    : [[tool, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", ...channel, ...packages]];

  for (const command of commands) {
    const { ok, output } = await run(command, signal);
    if (!ok) throw new Error(lastLines(output, 3));
  }
  return join(dir, isPixi ? ".pixi/envs/default/bin" : "bin");
}
