/** Decides which files are left out of an archive. Every command uses the same rules. */

import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import ignore, { type Ignore } from "ignore";
import { getOrCreate } from "../../base/data.ts";
import { MIB } from "../../base/streams.ts";
import { isBelow, type FoundFile } from "../../base/zip.ts";
import { decodeText } from "../../base/decode-text.ts";
import { holdsCredentials, isCredentialName, isVersionControl } from "./credential-files.ts";
import { requireAtMost } from "../../base/file-size.ts";
import { isInstalled } from "./npm-package.ts";
import type { Match } from "./globs.ts";

export const IGNORE_FILE = ".cladignore";

export type ExclusionReason =
  | "version control"
  | "credentials"
  | "the build installs them"
  | "links that lead outside"
  | "links that lead to nothing"
  | typeof IGNORE_FILE;

interface IgnoreFile {
  folder: string;
  rules: Ignore;
  /** The absolute paths that `!` rules name without a wildcard. */
  named: string[];
}

export class Exclusions {
  readonly #root: string;
  readonly #isSource: boolean;
  /** The absolute paths that the user named explicitly. */
  readonly #named: Set<string>;
  /**
   * The places that a symbolic link may point into. It maps each real path to the path as the user wrote it.
   */
  readonly #inside = new Map<string, string>();
  readonly #ignoreFiles = new Map<string, IgnoreFile[]>();

  /** Ignore files in the folders between `root` and a match also apply to that match. */
  constructor(matches: Match[], root: string, isSource: boolean) {
    this.#root = resolve(root);
    this.#isSource = isSource;
    this.#named = new Set(matches.map(({ named }) => resolve(named)));
    for (const path of this.#named) this.#inside.set(realpathSync(path), path);
  }

  /** Returns why a match, or a file below it, is left out. It returns `undefined` if the file is packed. */
  reasonFor(match: Match, { path: given, real, ...found }: FoundFile): ExclusionReason | undefined {
    const [base, path] = [resolve(match.named), resolve(given)];
    if (!real) return "links that lead to nothing";
    if (this.#isNamed(base, path)) {
      if (path !== base) this.#inside.set(real, path);
      return undefined;
    }
    const nameReason = this.#byName(base, path, found.isFolder);
    if (nameReason) return nameReason;
    if (this.#isSource && found.isFolder && isMadeByInstall(path) && !this.#hasNamedContent(base, path))
      return "the build installs them";

    // The rules also apply to the target of a symbolic link.
    const [realBase, writtenBase] = this.#nearest(real) ?? [];
    if (!realBase || !writtenBase) return "links that lead outside";
    const target = join(writtenBase, relative(realBase, real));
    if (target !== path && this.#isNamed(writtenBase, target)) return undefined;
    const targetReason = target === path ? undefined : this.#byName(writtenBase, target, found.isFolder);
    return (
      targetReason ?? (!found.isFolder && holdsCredentials(real, found.size) ? "credentials" : undefined)
    );
  }

  #nearest(real: string): [real: string, written: string] | undefined {
    for (let folder = real; ; folder = dirname(folder)) {
      const written = this.#inside.get(folder);
      if (written) return [folder, written];
      if (folder === dirname(folder)) return undefined;
    }
  }

  #isNamed(base: string, path: string): boolean {
    return (
      this.#named.has(path) || this.#rulesIn(base, dirname(path)).some(({ named }) => named.includes(path))
    );
  }

  #hasNamedContent(base: string, folder: string): boolean {
    return this.#rulesIn(base, folder).some(({ named }) => named.some((path) => isBelow(folder, path)));
  }

  #byName(base: string, path: string, isFolder: boolean): ExclusionReason | undefined {
    const nameFrom = (folder: string) => nameOf(folder, path) + (isFolder ? "/" : "");
    // If the user named a folder such as `.aws`, that folder's name does not exclude the files in it.
    let from = dirname(path);
    while (from !== base && from !== dirname(from) && !this.#isNamed(base, from)) from = dirname(from);
    if (isVersionControl(nameFrom(from))) return "version control";
    if (isCredentialName(nameFrom(from))) return "credentials";
    for (const { folder, rules } of this.#rulesIn(base, dirname(path))) {
      const { ignored, unignored } = rules.test(nameFrom(folder));
      if (ignored || unignored) return ignored ? IGNORE_FILE : undefined;
    }
    return undefined;
  }

  /** Returns the ignore files that apply in a folder, the nearest first. */
  #rulesIn(base: string, folder: string): IgnoreFile[] {
    if (!isBelow(base, folder) && !isBelow(this.#root, folder)) return [];
    return getOrCreate(this.#ignoreFiles, `${base}\0${folder}`, () => [
      ...readIgnoreFile(folder, base),
      ...(folder === dirname(folder) ? [] : this.#rulesIn(base, dirname(folder))),
    ]);
  }
}

/** Returns whether npm or Python made a folder for the user's machine. A build makes its own. */
function isMadeByInstall(folder: string): boolean {
  if (isInstalled(folder)) return false;
  if (basename(folder) === "node_modules") return existsSync(join(folder, "../package.json"));
  return basename(folder) === "__pycache__" || existsSync(join(folder, "pyvenv.cfg"));
}

function readIgnoreFile(folder: string, base: string): IgnoreFile[] {
  const file = join(folder, IGNORE_FILE);
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) return [];
  requireAtMost(file, MIB, "Write one pattern on each line, as in a .gitignore file.");
  const lines = decodeText(readFileSync(file)).split(/\r\n?|\n/);
  const rules = ignore({ ignorecase: false }).add(lines);
  // A folder that the user named is packed even if the file lists it. The rules still apply to its content.
  for (let each = base; each !== folder && isBelow(folder, each); each = dirname(each))
    rules.add(`!/${nameOf(folder, each).replace(/[\\*?[\] ]/g, "\\$&")}/`);
  const named = lines.flatMap((line) => /^!\/?([^*?[]+?)\/?\s*$/.exec(line)?.[1] ?? []);
  return [{ folder, rules, named: named.map((name) => join(folder, name)) }];
}

function nameOf(folder: string, path: string): string {
  return relative(folder, path).split(sep).join("/");
}
