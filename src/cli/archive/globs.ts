/** Expands the paths and globs that name a function's files. */

import { stat } from "node:fs/promises";
import { isAbsolute } from "node:path";
import { glob, isDynamicPattern } from "tinyglobby";
import { ignoreMissing, UserError } from "../../base/errors.ts";

export interface Match {
  path: string;
  /** The part without wildcards: the whole path, or the folder in which the glob begins. */
  named: string;
}

/** Returns the files and folders that a path or glob matches, in the same order on every machine. */
export async function matchesOf(input: string, { cwd = ".", dot = false } = {}): Promise<Match[]> {
  // `join` would remove a trailing `.`, which means the content of a folder and not the folder itself.
  const within = (path: string) => (isAbsolute(path) || cwd === "." ? path : `${cwd}/${path}`);
  if (await stat(within(input)).catch(ignoreMissing)) return [{ path: within(input), named: within(input) }];
  if (!isDynamicPattern(input)) return [];

  const segments = input.split("/");
  const first = segments.findIndex((_, i) => isDynamicPattern(`./${segments.slice(0, i + 1).join("/")}`));
  const named = within([...segments.slice(0, first), "."].join("/"));
  const ignore = input.includes("**") ? ["**/.git"] : [];
  const paths = await glob(input, { cwd, dot, ignore, onlyFiles: false, expandDirectories: false });
  return paths.sort().map((path) => ({ path: within(path.replace(/\/$/, "")), named }));
}

/** Returns the matches of all inputs. It throws if a path or glob matches nothing. */
export async function expand(inputs: string[]): Promise<Match[]> {
  const all = [];
  for (const input of inputs) {
    const matches = await matchesOf(input);
    if (matches.length === 0) {
      const cause = isDynamicPattern(input) ? `Nothing matches ${input}` : `${input} does not exist`;
      throw new UserError(`${cause}. Relative paths start at ${process.cwd()}.`);
    }
    all.push(...matches);
  }
  return all;
}
