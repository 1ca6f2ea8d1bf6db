import { stat } from "node:fs/promises";
import { isAbsolute } from "node:path";
import { glob, isDynamicPattern } from "tinyglobby";
import { ignoreMissing, UserError } from "../../base/errors.ts";

export interface Match {
  path: string;
  /** The part that was written out: the whole of a path, or the folder in which a glob begins. */
  named: string;
}

/** What a path or a glob names, in an order that is the same everywhere. */
export async function matchesOf(input: string, { cwd = ".", dot = false } = {}): Promise<Match[]> {
  // Not `join`, which would swallow a `.`: that stands for a folder's content.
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

/** What the inputs name. Each is a path or a glob, and must match something. */
export async function expand(inputs: string[]): Promise<Match[]> {
  const all = [];
  for (const input of inputs) {
    const matches = await matchesOf(input);
    if (matches.length === 0) {
      const cause = isDynamicPattern(input) ? `Nothing matches ${input}` : `${input} does not exist`;
      throw new UserError(`${cause}. Paths count from ${process.cwd()}.`);
    }
    all.push(...matches);
  }
  return all;
}
