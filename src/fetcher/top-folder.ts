/**
 * Decides whether a zip's single top-level folder is the root of the archive.
 *
 * Finder and Explorer put everything in one such folder. It is the root if it contains the entry point or
 * project, and the user's path to that does not already start with the folder's name.
 */

import { readdirSync } from "node:fs";
import { join } from "node:path";

export interface TopFolder {
  name: string;
  entries: string[];
}

/** The files that runtimes load when the entry point names no file. */
const DEFAULT_FILE = /\.[cm]?js$|^(main\.py|package\.json)$/;
/** The files that make their folder an importable module. */
const INDEX_FILE = /^(index\.js|__init__\.py)$/;
/** The files that builders look for. */
const MANIFEST =
  /^(package\.json|requirements\.txt|pyproject\.toml|build\.sh|go\.mod|pom\.xml|Gemfile|composer\.json)$/;

/** Returns the only entry of `dir` if it is a folder and none of the archive's symlinks point outside it. */
export function topFolderOf(dir: string, linkTargets: string[]): TopFolder | undefined {
  const [top, ...others] = readdirSync(dir, { withFileTypes: true });
  if (!top?.isDirectory() || others.length > 0) return undefined;
  if (linkTargets.some((path) => !`${path}/`.startsWith(`${top.name}/`))) return undefined;
  return { name: top.name, entries: readdirSync(join(dir, top.name)) };
}

/**
 * Returns whether the entry point resolves from inside the folder. An entry point is a path or a dotted name
 * in the syntax of any runtime, such as `lib/app.run`, `lib.app.run` or `app.php::run`.
 */
export function containsEntryPoint({ name, entries }: TopFolder, entryPoint: string): boolean {
  const wanted = entryPoint.trim().replace(/^\.?\//, "");
  const contains = (path: string) => entries.some((entry) => stemOf(entry) === stemOf(path));
  const isModule = entries.some((entry) => INDEX_FILE.test(entry));
  const namesNoFile = !/[./]/.test(wanted);

  if (wanted === name || wanted.startsWith(`${name}/`) || wanted.startsWith(`${name}.`)) {
    // `shop.main` may mean shop/shop.py. But `shop/main` and `shop.main.run` mean shop/main.py if that
    // exists.
    const rest = wanted.slice(name.length);
    const includesFolderName = /^(\/|\..+\.)/.test(rest) && contains(rest.slice(1));
    return !isModule && !includesFolderName && contains(wanted);
  }
  if (wanted && contains(wanted)) return true;
  if (!namesNoFile || (isModule && ["index", "main"].includes(name))) return false;
  return entries.some((entry) => DEFAULT_FILE.test(entry)) || (!wanted && entries.length === 1);
}

/** Returns whether the build command should run inside the folder. */
export function containsProject({ name, entries }: TopFolder, command: string): boolean {
  // A custom program in the builder image may expect the folder to be there.
  if (/^\/(?!(usr\/local\/bin\/)?build$|(usr\/)?bin\/(ba)?sh\s)/.test(command)) return false;
  const paths = command.split(/[\s;&|<>()='"]+/).map((word) => word.replace(/^(\.|\$\{?SRC_PKG\}?)\//, ""));
  // Skip the first word, which names a program, unless it is a path.
  const starts = paths.filter((path, i) => i > 0 || command.startsWith("./") || path.includes("/"));
  const named = starts.map((path) => path.split("/")[0]);
  return !named.includes(name) && entries.some((entry) => MANIFEST.test(entry) || named.includes(entry));
}

function stemOf(path: string): string {
  return /^\.?[^./:]*/.exec(path)?.[0] ?? "";
}
