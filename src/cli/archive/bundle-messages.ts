/** Turns the errors and warnings of esbuild into messages that name the file, the line and the fix. */

import { statSync } from "node:fs";
import { relative, resolve } from "node:path";
import type { Message } from "esbuild";
import { holdsCredentials } from "./credential-files.ts";
import { missingImportOf } from "./imports.ts";
import { dependenciesOf, isInstalled, packageNameIn, type PackageFinder } from "./npm-package.ts";

/** An error or a warning, from esbuild or in its format. */
export interface Problem {
  text: string;
  location?: { file: string; line: number; column: number } | null;
  notes?: Message["notes"];
}

const READS_NEARBY_FILE =
  /\b(readFile|readdir|createReadStream)(Sync)?\)?\([^\n;]{0,80}?\b(__dirname|import\.meta\.(url|dirname))\b/;

/** Returns a warning if the code reads a file that is next to it, because the bundle will not have that file. */
export function fileReadWarnings(file: string, code: string): Problem[] {
  const at = code.search(READS_NEARBY_FILE);
  if (at < 0) return [];
  const lines = code.slice(0, at).split("\n");
  const text =
    "This line reads a file next to the code, but a bundle has only the imported files. If the line runs, deploy the project with --src.";
  return [{ text, location: { file, line: lines.length, column: lines.at(-1)?.length ?? 0 } }];
}

/** Returns an error for each credential among the files that a computed import matches. */
export function credentialErrors(matched: string[]): Problem[] {
  return matched
    .filter((file) => holdsCredentials(file, statSync(file).size))
    .map((file) => ({
      text: `${relative(".", file)} looks like a credential, and an import with a computed path would put it into the bundle. Move the file, and give it to the function as a Secret.`,
    }));
}

/** Returns one line for each problem. The paths in the problems start at `root`. */
export function describeMessages(problems: Problem[], root: string, packageOf: PackageFinder): string[] {
  return problems.map((problem) => {
    const { location, text } = problem;
    if (!location) return text;
    const file = resolve(root, location.file);
    const explained = explain(problem, file, packageOf);
    return `${relative(".", file)}:${location.line}:${location.column + 1}: ${explained.replace(/\.?$/, ".")}`;
  });
}

function explain(message: Problem, file: string, packageOf: PackageFinder): string {
  const specifier = missingImportOf(message);
  if (specifier) return `Cannot find "${specifier}". ${fixForImport(specifier, message, file, packageOf)}`;
  if (message.text.startsWith("No loader is configured"))
    return "A bundle cannot contain this type of file. Deploy the project with --src.";
  if (message.text.includes("will not be bundled"))
    return "The path of this import is computed, so its file is not bundled. Write the path as a string, or deploy the project with --src.";
  return message.text;
}

function fixForImport(
  specifier: string,
  { notes = [] }: Problem,
  file: string,
  packageOf: PackageFinder,
): string {
  const [name, pkg] = [packageNameIn(specifier), packageOf(file)];
  const isPackage = /^(@[\w.-]+\/)?\w[\w.-]*$/.test(name);
  if (isInstalled(file))
    return isPackage
      ? `Run "npm install ${name}".`
      : "This package cannot be bundled. Deploy the project with --src.";
  if (specifier.startsWith(".")) return "Check the path, or create the file.";
  if (/^\w+:/.test(specifier)) return "Node.js has no such module.";
  if (!isPackage) return 'Check "paths" in tsconfig.json, and "imports" in package.json.';
  // esbuild has found the package, and says why the path inside it is wrong.
  const [note] = notes;
  if (note?.location) return note.text.replace(/:$/, ".");
  const isListed = [...dependenciesOf(pkg), ...dependenciesOf(pkg, "devDependencies")].includes(name);
  return `Run "npm install${isListed ? "" : ` ${name}`}" in ${pkg?.folder ?? "the project's folder"}.`;
}
