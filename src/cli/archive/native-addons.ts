/** Finds the native addons that a function needs. A bundle is JavaScript, so it cannot contain them. */

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Message, Metafile } from "esbuild";
import { getOrCreate } from "../../base/data.ts";
import { decodeText } from "../../base/decode-text.ts";
import type { Problem } from "./bundle-messages.ts";
import { missingImportOf, requiredImportsOf } from "./imports.ts";
import { dependenciesOf, isInstalled, type NpmPackage, type PackageFinder } from "./npm-package.ts";

/** The packages whose job is to find and load the addon of another package. */
const LOADERS = /^(bindings|node-gyp-build.*|(@.+\/)?node-pre-gyp|pkg-prebuilds|@neon-rs\/load)$/;

/** The name of a package that has the binary for one platform, such as `@img/sharp-linux-x64`. */
const PLATFORM_PACKAGE = /linux(musl)?-(x64|arm64)/;

/**
 * The code that replaces an addon in a bundle. Whatever imports an optional addon catches its error. It exports
 * from a CommonJS module, so that esbuild accepts an import of any name.
 */
export const ADDON_REPLACEMENT = ["*", "{ default }"]
  .map(
    (names) =>
      `export ${names} from 'data:text/javascript,exports.x = 0; throw Error("A bundle has no native code.")';`,
  )
  .join("");

const STATIC_REQUIRE = /\brequire\(\s*(["'])[^"'\n]*\1\s*\)/g;
const ADDON_NAME = /\.node["'`]/;

/** Returns whether a file is an addon, or loads one from a path that it computes. */
export function loadsAddon(file: string, text: string, pkg: NpmPackage | undefined): boolean {
  if (file.endsWith(".node")) return true;
  if (!pkg) return false;
  if (LOADERS.test(String(pkg.manifest.name))) return true;
  const hasPlatformPackages = dependenciesOf(pkg, "optionalDependencies").some((name) =>
    PLATFORM_PACKAGE.test(name),
  );
  if (hasPlatformPackages && isInstalled(file)) return true;
  if (!ADDON_NAME.test(text) || !ADDON_NAME.test(text.replace(STATIC_REQUIRE, ""))) return false;
  if (existsSync(join(pkg.folder, "binding.gyp"))) return true;
  const files = isInstalled(file) ? readdirSync(pkg.folder, { recursive: true, encoding: "utf8" }) : [];
  return files.some((name) => name.endsWith(".node"));
}

interface Graph {
  /** The folder at which the paths in `inputs` start. */
  root: string;
  inputs: Metafile["inputs"];
  entry: string;
  packageOf: PackageFinder;
}

/** One import on the way from the entry file to an addon. */
interface Step {
  importer: string;
  imported: string;
  location: Message["location"];
}

/**
 * Returns an error for each of `addons` that the entry file needs. An addon is optional if every way to it
 * has an import inside `try`, as in `ws` and `pg`.
 */
export async function addonErrors(addons: Set<string>, graph: Graph): Promise<Problem[]> {
  const errors = new Map<string, Problem>();
  const importers = importersIn(graph);
  for (const addon of addons) {
    const steps = await requiredSteps(addon, graph.entry, importers, new Set());
    if (!steps) continue;
    const owner = steps
      .map(({ imported }) => imported)
      .filter(isInstalled)
      .map((file) => String(graph.packageOf(file)?.manifest.name))
      .findLast((name) => !LOADERS.test(name));
    const cause = owner ? `The package "${owner}" has native code` : "This import has native code";
    const text = `${cause}, which cannot be bundled. Deploy the project with --src, so that the builder installs it for the cluster's platform.`;
    errors.set(owner ?? addon, {
      text,
      location: steps.findLast(({ importer }) => !isInstalled(importer))?.location,
    });
  }
  return [...errors.values()];
}

type Importers = Map<string, { importer: string; specifier?: string }[]>;

function importersIn({ root, inputs }: Graph): Importers {
  const importers: Importers = new Map();
  for (const [importer, { imports }] of Object.entries(inputs))
    for (const { path, original } of imports)
      getOrCreate(importers, resolve(root, path), () => []).push({
        importer: resolve(root, importer),
        specifier: original,
      });
  return importers;
}

/** Returns a chain of imports from `entry` to `imported` of which none is inside `try`, if there is one. */
async function requiredSteps(
  imported: string,
  entry: string,
  importers: Importers,
  visited: Set<string>,
): Promise<Step[] | undefined> {
  if (imported === entry) return [];
  if (visited.has(imported)) return undefined;
  visited.add(imported);
  for (const { importer, specifier } of importers.get(imported) ?? []) {
    const required = await requiredImportsOf(importer, decodeText(readFileSync(importer)));
    const found = required.find((error) => missingImportOf(error) === specifier);
    const before = found && (await requiredSteps(importer, entry, importers, visited));
    if (before) return [...before, { importer, imported, location: found.location }];
  }
  return undefined;
}
