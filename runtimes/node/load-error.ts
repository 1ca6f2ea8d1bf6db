/** Explains why a Node.js function could not be loaded. */

import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { isRecord, parseJson } from "../../src/base/data.ts";
import { SECOND } from "../../src/base/time.ts";

/**
 * Returns one line for a condition, with the error, its location and the fix. `code` is a file or a folder.
 */
export async function describeLoadError(error: unknown, code: string, file: string): Promise<string> {
  if (!(error instanceof Error)) return String(error);
  const [summary = ""] = error.message.split("\n");
  // A SyntaxError from an ES module has no location, but `node --check` prints it.
  const location =
    sourceLocationIn(error.stack ?? "") ??
    locationIn(error.stack ?? "", code) ??
    (error instanceof SyntaxError ? locationIn(await syntaxCheckOutput(file), code) : undefined);
  const name = error.name === "Error" ? "" : `${error.name}: `;
  return `${name}${summary}${location ? ` (${location})` : ""}${await adviceOnPackage(summary, code)}`;
}

/** Returns the first location that a source map has given, outside the bundle's dependencies. */
function sourceLocationIn(stack: string): string | undefined {
  const frames = stack.matchAll(/^ +at (?:.*? \(|async )?(.+):(\d+):\d+\)?$/gm);
  const [, file, line] = [...frames].find(([, path = ""]) => !/^[/<]|:|node_modules\//.test(path)) ?? [];
  return line && `${file}, line ${line}`;
}

function locationIn(stack: string, code: string): string | undefined {
  const locations = stack
    .split(code)
    .slice(1)
    .map((rest) => /^(?:\/(.+?))?:(\d+)/.exec(rest));
  const [, file, line] =
    locations.find((location) => location && !location[1]?.startsWith("node_modules/")) ?? [];
  return line && `${file ? `${file}, ` : ""}line ${line}`;
}

async function syntaxCheckOutput(file: string): Promise<string> {
  const source = await readFile(file);
  return new Promise((resolve) => {
    const check = execFile(
      process.execPath,
      ["--check", "--input-type=module"],
      { timeout: 10 * SECOND },
      (_error, _output, stderr) => resolve(stderr.replace("[stdin]", () => file)),
    );
    check.stdin?.on("error", () => undefined).end(source);
  });
}

async function adviceOnPackage(summary: string, code: string): Promise<string> {
  const [, name] = /^Cannot find (?:module|package) '((?:@[\w.-]+\/)?\w[\w.-]*)/.exec(summary) ?? [];
  if (!name) return "";
  const manifest = parseJson((await readFile(join(code, "package.json"), "utf8").catch(() => "")).trim());
  return isRecord(manifest) && isRecord(manifest.devDependencies) && name in manifest.devDependencies
    ? `. Move ${name} from devDependencies to dependencies: a build removes the former.`
    : `. Put node_modules into the archive, or list ${name} in package.json and deploy with --src.`;
}
