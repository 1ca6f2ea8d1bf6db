/** Finds the npm package that a file belongs to. */

import { readFileSync, statSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { getOrCreate, isRecord, parseJson } from "../../base/data.ts";
import { decodeText } from "../../base/decode-text.ts";

export interface NpmPackage {
  folder: string;
  /** The content of `package.json`. */
  manifest: Record<string, unknown>;
}

/** Returns the package that a file belongs to, if there is one. */
export type PackageFinder = (file: string) => NpmPackage | undefined;

export const isInstalled = (file: string) => file.includes(`${sep}node_modules${sep}`);

/** Returns the name of the package in an import such as `@scope/name/file.js`. */
export const packageNameIn = (specifier: string) => /^(@[^/]+\/)?[^/]*/.exec(specifier)?.[0] ?? "";

export function dependenciesOf(pkg: NpmPackage | undefined, field = "dependencies"): string[] {
  const listed = pkg?.manifest[field];
  return isRecord(listed) ? Object.keys(listed) : [];
}

/** Returns a finder that reads each `package.json` once. */
export function packageFinder(): PackageFinder {
  const known = new Map<string, NpmPackage | undefined>();
  const find: PackageFinder = (file) => {
    const folder = dirname(file);
    if (folder === file) return undefined;
    return getOrCreate(known, folder, () => {
      const path = join(folder, "package.json");
      if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return find(folder);
      const parsed = parseJson(decodeText(readFileSync(path)));
      const manifest = isRecord(parsed) ? parsed : {};
      // Inside an installed package, a `package.json` without a name only sets the module format of a folder.
      return isInstalled(path) && !manifest.name ? find(folder) : { folder, manifest };
    });
  };
  return find;
}
