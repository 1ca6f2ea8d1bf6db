/** Turns a template into the files of a new project, and writes them. */

import { randomUUID } from "node:crypto";
import { lstat, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { glob } from "tinyglobby";
import { sha256 } from "../../../base/data.ts";
import { errorCodeOf, ignoreMissing, UserError } from "../../../base/errors.ts";
import { packaged } from "../../../local/paths.ts";
import { DEPLOYMENT_CONFIG_FILE, deploymentConfigYaml } from "../../spec/init.ts";
import { DEFAULT_SPECDIR } from "../../spec/read.ts";

/** The text in a template that stands for the project's name. */
const PLACEHOLDER = "my-project";
const MAX_NAME_LENGTH = 40;

/** The types of what the built-in Node.js runtime adds to the globals. Each TypeScript project gets this file. */
const GLOBAL_TYPES = `/** The built-in Node.js runtime defines this global. */
declare const Cladding: {
  /** Calls a function of this tenant by its name, or a route by its path. */
  invoke(name: string, request?: RequestInit | Request): Promise<Response>;
};
`;

export interface Project {
  name: string;
  /** The namespace to write into the specs. Without one, the specs can be applied to any tenant. */
  namespace?: string;
}

/**
 * Returns a DNS label for a directory's name. If letters are lost, because they are not Latin or the name is
 * too long, the label ends in a hash. Two such directories then still get different names.
 */
export function nameFrom(directory: string): string {
  const plain = directory
    .normalize("NFKD")
    .replace(/(?<=[a-z])\p{M}+/giu, "")
    .toLowerCase();
  const label = (plain.match(/[a-z0-9]+/g) ?? []).join("-");
  const hasOtherLetters = /[\p{L}\p{N}]/u.test(plain.replace(/[a-z0-9]/g, ""));
  if (label && label.length <= MAX_NAME_LENGTH && !hasOtherLetters) return label;
  return `${label.slice(0, MAX_NAME_LENGTH - 7).replace(/-$/, "") || "app"}-${sha256(plain).slice(0, 6)}`;
}

/** Returns the text of each of the project's files, by its path in the project. */
export async function renderProject(
  template: string,
  { name, namespace }: Project,
): Promise<Map<string, string>> {
  const cwd = packaged(join("templates", template));
  const files = new Map<string, string>();
  for (const path of await glob("**", { cwd, ignore: ["**/{node_modules,__pycache__}"] })) {
    const text = (await readFile(join(cwd, path), "utf8")).replaceAll(PLACEHOLDER, name);
    // npm leaves every `.gitignore` out of a package, so a template has that file without the dot.
    files.set(
      path === "gitignore" ? ".gitignore" : path,
      namespace ? text.replace(/^metadata:\n.*\n/gm, `$&  namespace: "${namespace}"\n`) : text,
    );
  }
  if (files.size === 0) throw new UserError(`${cwd} is missing or empty. Install clad again.`);
  if (files.has("tsconfig.json")) files.set("src/cladding.d.ts", GLOBAL_TYPES);
  return files.set(join(DEFAULT_SPECDIR, DEPLOYMENT_CONFIG_FILE), deploymentConfigYaml(name, randomUUID()));
}

/** Writes the files. If one of them exists, or the directory already has specs, it writes nothing. */
export async function writeProject(dir: string, files: Map<string, string>): Promise<void> {
  const existing = [];
  for (const path of [DEFAULT_SPECDIR, ...files.keys()].sort())
    if (await exists(join(dir, path))) existing.push(path);
  if (existing.length > 0)
    throw new UserError(
      `Nothing was written, because ${resolve(dir)} already has ${existing.join(", ")}. Name a new directory, as in "clad init DIR".`,
    );
  // The directories come first, so that no file is written if one of them cannot be created.
  for (const path of files.keys()) await mkdir(dirname(join(dir, path)), { recursive: true });
  for (const [path, text] of files) await writeFile(join(dir, path), text, { flag: "wx" });
}

async function exists(path: string): Promise<boolean> {
  try {
    return Boolean(await lstat(path).catch(ignoreMissing));
  } catch (error) {
    if (errorCodeOf(error) !== "ENOTDIR") throw error;
    throw new UserError(
      `Nothing was written, because a file is in the way of the directory ${dirname(path)}. Name another directory.`,
    );
  }
}
