import { stat } from "node:fs/promises";
import { isAbsolute } from "node:path";
import { glob, isDynamicPattern } from "tinyglobby";
import { ignoreMissing, UserError } from "../../base/errors.ts";

/** The paths that a path or a glob names, in an order that is the same everywhere. */
export async function matchesOf(input: string, { cwd = ".", dot = false } = {}): Promise<string[]> {
  // Not `join`, which would swallow a `.`: that stands for a folder's content.
  const within = (path: string) => (isAbsolute(path) || cwd === "." ? path : `${cwd}/${path}`);
  if (await stat(within(input)).catch(ignoreMissing)) return [within(input)];
  if (!isDynamicPattern(input)) return [];
  const options = { cwd, dot, ignore: ["**/.git"], onlyFiles: false, expandDirectories: false };
  return (await glob(input, options)).sort().map(within);
}

/** The paths that the inputs name. Each is a path or a glob, and must match something. */
export async function expand(inputs: string[]): Promise<string[]> {
  const paths = [];
  for (const input of inputs) {
    const matches = await matchesOf(input);
    if (matches.length === 0) {
      const cause = isDynamicPattern(input) ? `Nothing matches ${input}` : `${input} does not exist`;
      throw new UserError(`${cause}. Paths count from ${process.cwd()}.`);
    }
    paths.push(...matches);
  }
  return paths;
}
