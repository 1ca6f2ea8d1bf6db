/**
 * A zip that was made of a folder, as Finder and Explorer make it, has that folder as its one top entry. The folder
 * stands for the archive if what is wanted lies in it, and has not been named by way of it.
 */
import { readdirSync } from "node:fs";
import { join } from "node:path";

export interface TopFolder {
  name: string;
  entries: string[];
}

/** What runtimes load when the entry point names no file. */
const DEFAULT_FILE = /\.[cm]?js$|^(main\.py|package\.json)$/;
/** It makes a module of the folder that holds it. */
const INDEX_FILE = /^(index\.js|__init__\.py)$/;
/** What Fission's builders look for. */
const MANIFEST = /^(package\.json|requirements\.txt|build\.sh|go\.mod|pom\.xml|Gemfile|composer\.json)$/;

/** `linked` are the paths that the archive's links lead to. The folder cannot stand alone if one lies outside it. */
export function topFolderOf(dir: string, linked: string[]): TopFolder | undefined {
  const [top, ...others] = readdirSync(dir, { withFileTypes: true });
  if (!top?.isDirectory() || others.length > 0) return undefined;
  if (linked.some((path) => !`${path}/`.startsWith(`${top.name}/`))) return undefined;
  return { name: top.name, entries: readdirSync(join(dir, top.name)) };
}

/** An entry point is a path or a dotted name, in any runtime's spelling: `lib/app.run`, `lib.app.run`, `app.php::run`. */
export function holdsEntryPoint({ name, entries }: TopFolder, entryPoint: string): boolean {
  const wanted = entryPoint.trim().replace(/^\.?\//, "");
  const holds = (path: string) => entries.some((entry) => stemOf(entry) === stemOf(path));
  const isModule = entries.some((entry) => INDEX_FILE.test(entry));
  const namesNoFile = !/[./]/.test(wanted);

  if (wanted === name || wanted.startsWith(`${name}/`) || wanted.startsWith(`${name}.`)) {
    // `shop.main` may mean shop/shop.py, but `shop/main` and `shop.main.run` lead to a shop/main.py that is there.
    const rest = wanted.slice(name.length);
    const leadsThrough = /^(\/|\..+\.)/.test(rest) && holds(rest.slice(1));
    return !isModule && !leadsThrough && holds(wanted);
  }
  if (wanted && holds(wanted)) return true;
  if (!namesNoFile || (isModule && ["index", "main"].includes(name))) return false;
  return entries.some((entry) => DEFAULT_FILE.test(entry)) || (!wanted && entries.length === 1);
}

export function holdsProject({ name, entries }: TopFolder, command: string): boolean {
  // A program of the builder's image may count on the folder.
  if (/^\/(?!(usr\/local\/bin\/)?build$|(usr\/)?bin\/(ba)?sh\s)/.test(command)) return false;
  const paths = command.split(/[\s;&|<>()='"]+/).map((word) => word.replace(/^(\.|\$\{?SRC_PKG\}?)\//, ""));
  // The first word is a program's name, unless it is a path.
  const starts = paths.filter((path, i) => i > 0 || command.startsWith("./") || path.includes("/"));
  const named = starts.map((path) => path.split("/")[0]);
  return !named.includes(name) && entries.some((entry) => MANIFEST.test(entry) || named.includes(entry));
}

function stemOf(path: string): string {
  return /^\.?[^./:]*/.exec(path)?.[0] ?? "";
}
