/** Decides what is uploaded for a single file of code: the file itself, or a bundle with its imports. */

import { readFile, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import type { Environment } from "../../api/kinds.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { decodeText } from "../../base/decode-text.ts";
import { UserError } from "../../base/errors.ts";
import { isZip } from "../../base/is-zip.ts";
import { MIB } from "../../base/streams.ts";
import { warnOnce } from "../output/terminal.ts";
import { checkPythonFile, codeError, FISSION_NODE_IMAGE, warnAboutBuiltInFeatures } from "./checks.ts";
import { packageFinder } from "./npm-package.ts";

/** The files that Node.js can run as they are, and those that must be compiled first. */
const JAVASCRIPT = /\.[cm]?js$/i;
const COMPILED = /\.([cm]?ts|[jt]sx)$/i;

/** A larger file is the output of another tool, and is not parsed. */
const MAX_PARSED_BYTES = 64 * MIB;

export const needsCompiling = (file: string) => COMPILED.test(file);
export const canBeBundled = (file: string) => JAVASCRIPT.test(file) || needsCompiling(file);

/** What to upload in place of a file. If `text` is not set, the file itself is uploaded. */
export interface PreparedFile {
  text?: string;
  isBundle?: boolean;
}

/**
 * Checks a file, and bundles it if it needs that. `env` is the Environment that will run it, if that is known.
 * With `mayBundle` false, a file that works only as a bundle is an error.
 */
export async function prepareFile(
  file: string,
  env: Environment | undefined,
  mayBundle = true,
): Promise<PreparedFile> {
  const [runtime, stats] = [builtInRuntimeOf(env), await stat(file)];
  const isPython = /\.py$/i.test(file);
  if (!(isPython || canBeBundled(file)) || !stats.isFile()) return {};
  if (stats.size === 0 || stats.size > MAX_PARSED_BYTES || isZip(file)) return {};
  const bytes = await readFile(file);
  const text = decodeText(bytes);
  // Neither Node.js nor Python reads UTF-16.
  const unbundled = /^(fffe|feff)/.test(bytes.toString("hex", 0, 2)) ? { text } : {};
  if (isPython) return checkPythonFile(file, env).then(() => unbundled);
  if (runtime ? runtime !== "node" : text.startsWith("#!")) return {};
  const bundled = await bundleIfNeeded(file, text, env, mayBundle);
  if (bundled) return { text: bundled, isBundle: true };
  warnAboutBuiltInFeatures([file], env);
  return unbundled;
}

async function bundleIfNeeded(
  file: string,
  text: string,
  env: Environment | undefined,
  mayBundle: boolean,
): Promise<string | undefined> {
  const [{ importsOf }, { describeMessages }, { bundle }] = await loadBundler();
  const hasImage = !builtInRuntimeOf(env);
  const { specifiers, syntaxErrors } = await importsOf(resolve(file), text);
  if (!needsCompiling(file)) {
    if (syntaxErrors.length > 0)
      throw codeError(describeMessages(syntaxErrors, dirname(file), packageFinder()));
    if (specifiers.length === 0) return undefined;
  }
  if (!mayBundle) {
    if (hasImage) return undefined;
    throw new UserError(`${file} works only as a bundle. Add "bundle: true" to its ArchiveUploadSpec.`);
  }
  // An image may have packages of its own, or a runtime such as Deno, which has imports like `npm:zod`.
  const mayRunInImage =
    hasImage &&
    !specifiers.some((each) => /^[.#]/.test(each)) &&
    (!needsCompiling(file) || specifiers.some((each) => /^(npm|jsr|bun|https):/.test(each)));
  const { errors, warnings } = await bundle(file);
  // A bundle with warnings may not work, but Fission's own image is known to lack the packages.
  const [error] = FISSION_NODE_IMAGE.test(env?.spec.runtime.image ?? "") ? errors : [...errors, ...warnings];
  if (!error || !mayRunInImage) return bundleFile(file, env);
  warnOnce(`${error}\n${file} is not bundled, so it works only if the Environment's image has its imports.`);
  return undefined;
}

/** Returns the bundle of a file, and prints its warnings. It throws if the code has errors. */
export async function bundleFile(file: string, env: Environment | undefined): Promise<string> {
  const [, , { bundle }] = await loadBundler();
  const { code, errors, warnings, sources } = await bundle(file);
  if (errors.length > 0) throw codeError(errors);
  for (const warning of warnings) warnOnce(`Warning: ${warning}`);
  warnAboutBuiltInFeatures(sources, env);
  return code;
}

/**
 * Returns the paths to watch for changes of a file's bundle, also if bundling fails. They include folders, and
 * files that do not exist yet. Call `stopBundling` when the watch ends.
 */
export async function filesOfCode(file: string): Promise<string[]> {
  if (!canBeBundled(file)) return [resolve(file)];
  const [, , { bundle }] = await loadBundler();
  const result = await bundle(file, true).catch(() => undefined);
  return [...new Set([resolve(file), ...(result?.watched.keys() ?? [])])].sort();
}

export async function stopBundling(): Promise<void> {
  const [, , { closeBundlers }] = await loadBundler();
  await closeBundlers();
}

/** Imports the modules that use esbuild. Commands that bundle nothing do not load it. */
function loadBundler() {
  return Promise.all([import("./imports.ts"), import("./bundle-messages.ts"), import("./bundle.ts")]);
}
