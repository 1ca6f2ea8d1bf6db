/** Turns the errors and warnings of esbuild into messages that name the file, the line and the fix. */

import { relative, resolve } from "node:path";
import type { Message } from "esbuild";
import { missingImportOf } from "./imports.ts";
import { dependenciesOf, isInstalled, packageNameIn, type PackageFinder } from "./npm-package.ts";

/** The paths in the messages start at `root`. */
export function describeMessages(
  messages: Partial<Message>[],
  root: string,
  packageOf: PackageFinder,
): string[] {
  return messages.map((message) => {
    const { location, text = "" } = message;
    if (!location) return text;
    const file = resolve(root, location.file);
    const explained = explain(message as Message, file, packageOf);
    return `${relative(".", file)}:${location.line}:${location.column + 1}: ${explained.replace(/\.?$/, ".")}`;
  });
}

function explain(message: Message, file: string, packageOf: PackageFinder): string {
  const specifier = missingImportOf(message);
  if (specifier) return `Cannot find "${specifier}". ${fixForImport(specifier, message, file, packageOf)}`;
  if (message.text.startsWith("No loader is configured"))
    return "Only JavaScript, TypeScript, JSON and .txt files can be bundled. Deploy the project with --src.";
  if (message.id?.startsWith("unsupported-") && message.text.includes("will not be bundled"))
    return "The path of this import is computed, so its file is not bundled. Write the path as a string, or deploy the project with --src.";
  return message.text;
}

function fixForImport(specifier: string, { notes }: Message, file: string, packageOf: PackageFinder): string {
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
