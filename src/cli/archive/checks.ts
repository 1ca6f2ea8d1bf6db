/** Checks a user's code before it is uploaded: its syntax, and features that the runtime lacks. */

import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { relative } from "node:path";
import type { Diagnostic } from "@astral-sh/ruff-wasm-nodejs";
import type { Environment } from "../../api/kinds.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { decodeText } from "../../base/decode-text.ts";
import { UserError } from "../../base/errors.ts";
import { createLimiter } from "../../base/limiter.ts";
import { MIB } from "../../base/streams.ts";
import type { ZipEntries } from "../../base/zip.ts";
import { refOf } from "../../kube/objects.ts";
import { warnOnce } from "../output/terminal.ts";
import { packageFinder } from "./npm-package.ts";

const MAX_ERRORS = 10;
const MAX_CHECKED_BYTES = MIB;
const CONCURRENT_CHECKS = 8;

/** Fission's images that have Python 3. Any other image may have Python 2. */
const PYTHON_3_IMAGE = /(^|\/)fission\/python(-fastapi)?-env($|[:@](?!2\.?7))/;

export const FISSION_NODE_IMAGE = /(^|\/)fission\/node-env/;

/** The folders that hold other people's code, or files that a function does not import. */
const NOT_OWN_CODE =
  /(^|\/)(\.[^/]+|node_modules|(site|dist)-packages|_?vendor(ed)?|third_party|tests?|testdata|fixtures|templates?|examples?|docs?)\//;

const READS_RAW_BODY =
  /\breq(uest)?( as \w+\))?[?!]?\.rawBody\b(?!\s*=[^=])|\brawBody\b[\w\s,]*\}\s*=\s*[\w.]*\breq(uest)?\b/;

/** What only the built-in runtimes have. A search for `word` is faster than one for `pattern`, and comes first. */
const BUILT_IN_FEATURES = [
  { word: "rawBody", pattern: READS_RAW_BODY, problem: "request.rawBody is undefined", runtime: "node" },
  {
    word: "Cladding",
    pattern: /\bCladding\.invoke\b|\}\s*=\s*Cladding\b/,
    problem: "Cladding.invoke is undefined",
    runtime: "node",
  },
  {
    word: "cladding",
    pattern: /^[ \t]*(from cladding import|import cladding\s*$)/m,
    problem: "The module cladding is missing",
    runtime: "python",
  },
];

/** Returns one error for a list of problems in the user's code. */
export function codeError(problems: string[]): UserError {
  const more = problems.length > MAX_ERRORS ? [`There are ${problems.length - MAX_ERRORS} more errors.`] : [];
  return new UserError([...problems.slice(0, MAX_ERRORS), ...more].join("\n"));
}

/** Checks the syntax of a function's only file. An error is a warning unless the version of Python is known. */
export async function checkPythonFile(file: string, env: Environment | undefined): Promise<void> {
  const isPython3 = builtInRuntimeOf(env) === "python" || PYTHON_3_IMAGE.test(env?.spec.runtime.image ?? "");
  await checkPython([file], env, isPython3);
}

/**
 * Checks the project's own files in an archive. The function may never import a file, so a syntax error is only
 * a warning, except in Python for the built-in runtime.
 */
export async function checkArchive(entries: ZipEntries, env: Environment | undefined): Promise<void> {
  const installed = installedByPip(entries);
  const own = [...entries].filter(
    ([name, { size }]) => size <= MAX_CHECKED_BYTES && !NOT_OWN_CODE.test(name) && !installed.has(name),
  );
  const named = (pattern: RegExp) => own.flatMap(([name, { real }]) => (pattern.test(name) ? real : []));
  const scripts = named(/(?<!\.d)\.[cm]?[jt]sx?$/);
  warnAboutBuiltInFeatures(scripts, env);
  const runtime = builtInRuntimeOf(env);
  if (runtime === "node" || FISSION_NODE_IMAGE.test(env?.spec.runtime.image ?? ""))
    await checkJavaScript(scripts);
  if (!runtime || runtime === "python") await checkPython(named(/\.py$/), env, runtime === "python");
}

/** Returns the names of the files that `pip install --target` has written. Each package lists them in RECORD. */
function installedByPip(entries: ZipEntries): Set<string> {
  const names = [...entries].flatMap(([name, { real }]) => {
    const [, folder] = /^(.*?)[^/]+\.dist-info\/RECORD$/.exec(name) ?? [];
    if (folder === undefined) return [];
    return readFileSync(real, "utf8")
      .split("\n")
      .map((line) => folder + line.replace(/,.*/s, ""));
  });
  return new Set(names);
}

/** It only warns, because a build can compile other syntax, such as Flow, and a file can be a browser's template. */
async function checkJavaScript(files: string[]): Promise<void> {
  if (files.length === 0) return;
  const [{ firstSyntaxErrorOf }, { describeMessages }] = await Promise.all([
    import("./imports.ts"),
    import("./bundle-messages.ts"),
  ]);
  const limit = createLimiter(CONCURRENT_CHECKS);
  const errors = await Promise.all(
    files.map((file) => limit(() => firstSyntaxErrorOf(file, decodeText(readFileSync(file))))),
  );
  const problems = describeMessages(errors.flat(), ".", packageFinder());
  if (problems.length > 0)
    warnOnce(`Warning: this code is not valid JavaScript or TypeScript.\n${codeError(problems).message}`);
}

async function checkPython(files: string[], env: Environment | undefined, isFatal: boolean): Promise<void> {
  if (files.length === 0) return;
  warnAboutBuiltInFeatures(files, env);
  // eslint-disable-next-line no-restricted-syntax -- This package is not bundled, so it keeps its named exports.
  const { Workspace, PositionEncoding } = await import("@astral-sh/ruff-wasm-nodejs");
  const settings = { "target-version": builtInRuntimeOf(env) ? "py313" : "py314", lint: { select: [] } };
  const ruff = new Workspace(settings, PositionEncoding.Utf16);
  const problems = files.flatMap((file) => {
    const bytes = readFileSync(file);
    // A Python file can declare another encoding, which ruff does not read.
    if (!isUtf8(bytes) && /coding[:=]/.test(bytes.toString("latin1", 0, 200))) return [];
    // The later errors in a file are mostly results of the first.
    const [first] = (ruff.check(decodeText(bytes)) as Diagnostic[]).toSorted(
      (a, b) => a.start_location.row - b.start_location.row,
    );
    if (!first) return [];
    const { row, column } = first.start_location;
    return `${relative(".", file)}:${row}:${column}: ${first.message.replace(/\.?$/, ".")}`;
  });
  ruff.free();
  if (problems.length === 0) return;
  if (isFatal) throw codeError(problems);
  warnOnce(`Warning: this code is not valid in Python 3.\n${codeError(problems).message}`);
}

/** Warns about code that needs a built-in runtime, because another image reports no cause, or fails only later. */
export function warnAboutBuiltInFeatures(files: string[], env: Environment | undefined): void {
  if (!env || builtInRuntimeOf(env)) return;
  const { name } = refOf(env);
  for (const file of files) {
    const text = decodeText(readFileSync(file));
    for (const { word, pattern, problem, runtime } of BUILT_IN_FEATURES) {
      const at = text.includes(word) ? text.search(pattern) : -1;
      if (at < 0) continue;
      return warnOnce(
        `Warning: ${relative(".", file)}:${text.slice(0, at).split("\n").length}: ${problem} in Fission's images, and Environment "${name}" has no built-in runtime. Run "clad env update --name ${name} --runtime ${runtime}".`,
      );
    }
  }
}
