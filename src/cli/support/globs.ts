import { stat } from "node:fs/promises";
import { glob, isDynamicPattern } from "tinyglobby";
import { ignoreMissing, UserError } from "../../base/errors.ts";

/** The paths that the inputs name. Each is a path or a glob, and must match something. */
export async function expand(inputs: string[]): Promise<string[]> {
  const paths = [];
  for (const input of inputs) {
    const isPattern = isDynamicPattern(input) && !(await stat(input).catch(ignoreMissing));
    const matches = isPattern ? await glob(input, { onlyFiles: false, expandDirectories: false }) : [input];
    if (matches.length === 0)
      throw new UserError(`Nothing matches ${input}. Paths count from ${process.cwd()}.`);
    paths.push(...matches.sort());
  }
  return paths;
}
