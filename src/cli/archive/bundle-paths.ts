/**
 * Rewrites the file paths in a bundle and in its source map, so that the bundle is the same on every machine.
 * esbuild writes real paths, which depend on where symbolic links lead and on how packages were installed.
 */

import { relative, resolve, sep } from "node:path";
import { unescape } from "node:querystring";
import { isBelow } from "../../base/zip.ts";
import { isInstalled, type PackageFinder } from "./npm-package.ts";

interface Output {
  code: string;
  sourceMap: string;
  /** The paths of the bundled files as esbuild writes them, relative to the project. */
  inputs: string[];
}

/** Returns the code with its source map inline. */
export function withPortablePaths(output: Output, root: string, packageOf: PackageFinder): string {
  const nameOf = (path: string) => portableName(resolve(root, path), root, packageOf);
  const inputs = new Set(output.inputs);
  // esbuild names each file in a comment, and in the name of the function that wraps a CommonJS module.
  const code = output.code.replace(/(?<=^ *\/\/ ).+$|(?<=^ {2}(?:async )?").+(?="\(.*\) \{$)/gm, (path) =>
    inputs.has(path) ? nameOf(path) : path,
  );
  const { sources, mappings } = JSON.parse(output.sourceMap) as { sources: string[]; mappings: string };
  // The sources are URLs. A file that another tool has compiled may bring its own, such as `webpack://a.js`.
  const urls = sources.map((url) =>
    /^(?!file:)\w+:/.test(url)
      ? url
      : nameOf(unescape(url.replace(/^file:\/\//, ""))).replace(/[%#?]/g, encodeURIComponent),
  );
  const sourceMap = JSON.stringify({ version: 3, sources: urls, names: [], mappings });
  return `${code}//# sourceMappingURL=data:application/json;base64,${Buffer.from(sourceMap).toString("base64")}\n`;
}

function portableName(file: string, root: string, packageOf: PackageFinder): string {
  const from = (folder: string) => relative(folder, file).split(sep).join("/");
  if (isInstalled(file)) return from(root).replace(/^.*\/(?=node_modules\/)/, "");
  // A linked package can be anywhere on the machine, so it is known by its name.
  const pkg = isBelow(root, file) ? undefined : packageOf(file);
  const name = pkg && !isBelow(pkg.folder, root) ? pkg.manifest.name : undefined;
  return pkg && typeof name === "string" ? `${name}/${from(pkg.folder)}` : from(root);
}
