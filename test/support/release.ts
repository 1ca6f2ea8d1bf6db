/** Builds the last release from this repository's history, for the tests of upgrades. */

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { attempt, succeed, words } from "./commands.ts";
import { installOnce } from "./tools.ts";

export const RELEASED_COMMIT = "e42688105c6f8b92ae6e5269d8d45980bd97ee3c";

/** Returns the release's folder, and the command that runs its `clad`. */
export async function buildRelease(): Promise<{ dir: string; clad: string[] }> {
  const dir = await installOnce([RELEASED_COMMIT], async (dir) => {
    if ((await attempt(words(`git cat-file -e ${RELEASED_COMMIT}`))).status !== 0)
      throw new Error(`The released commit ${RELEASED_COMMIT} is missing. Run "git fetch --unshallow".`);
    console.error(`Building the release, from commit ${RELEASED_COMMIT}`);
    mkdirSync(dir);
    await succeed(words(`git archive ${RELEASED_COMMIT} --output`, [join(dir, "source.tar")]));
    await succeed(words("tar -xf source.tar"), { cwd: dir });
    await succeed(words("npm run build"), { cwd: dir });
    return dir;
  });
  return { dir, clad: [process.execPath, join(dir, "dist/clad.js")] };
}
