/** Finds and imports a user's Node.js function. It reads synchronously, because the thread pool would take longer. */

import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";
import { isRecord, parseJson } from "../../src/base/data.ts";
import { IS_BUILT_IN } from "../invocation.ts";
import { findHandler, type Exports, type Handler } from "./exports.ts";
import { describeLoadError } from "./load-error.ts";

const EXTENSIONS = [".js", ".mjs", ".cjs"];

/**
 * Imports the function, from CommonJS or ESM. `code` is a file or a folder. `entryPoint` is `file.export`,
 * `file` or empty.
 */
export async function loadFunction(code: string, entryPoint: string): Promise<Handler> {
  const { file, name } = isFile(code) ? inSingleFile(code, entryPoint) : inFolder(code, entryPoint);
  const module = (await import(pathToFileURL(file).href).catch(async (error: unknown) => {
    const described = await describeLoadError(error, realpathSync(code), realpathSync(file));
    throw new Error(described, { cause: error });
  })) as Exports;
  const stem = file === code ? "index" : entryPoint.split(".")[0] || basename(file).replace(/\.\w+$/, "");
  return findHandler(module, stem, name);
}

/**
 * Resolves the entry point for a single file. Its original name is not stored, so only the export name is
 * used.
 */
function inSingleFile(file: string, entryPoint: string): { file: string; name?: string } {
  const name = /\.([^.]+)$/.exec(entryPoint)?.[1];
  return { file, name: EXTENSIONS.includes(`.${name ?? ""}`) ? undefined : name };
}

function inFolder(dir: string, entryPoint: string): { file: string; name?: string } {
  if (!entryPoint) return { file: mainFile(dir) };
  const whole = findModule(join(dir, entryPoint));
  if (whole) return { file: whole };

  const [, stem = entryPoint, name] = /^(.+)\.([^./]+)$/.exec(entryPoint) ?? [];
  const file = findModule(join(dir, stem));
  if (file) return { file, name };
  throw new Error(
    `the archive has no ${stem}.js. At its top are: ${readdirSync(dir).slice(0, 20).join(", ")}.`,
  );
}

function mainFile(dir: string): string {
  const entries = readdirSync(dir).sort();
  const scripts = entries.filter(
    (name) => !name.startsWith(".") && EXTENSIONS.some((end) => name.endsWith(end)),
  );
  const manifest = isFile(join(dir, "package.json")) ? readFileSync(join(dir, "package.json"), "utf8") : "{}";
  const parsed = parseJson(manifest.trim());
  const { exports, main } = isRecord(parsed) ? parsed : {};
  const named = [...(IS_BUILT_IN ? exportedFiles(exports) : []), ...(typeof main === "string" ? [main] : [])];

  for (const name of [...named, "index", "main", ...scripts]) {
    const file = findModule(join(dir, name));
    if (file) return file;
  }
  throw new Error(`the archive has no JavaScript file at its top, only: ${entries.slice(0, 20).join(", ")}.`);
}

/** Returns the files that `exports` in package.json names for the package itself, in Node's order. */
function exportedFiles(exports: unknown): string[] {
  if (typeof exports === "string") return [exports];
  if (Array.isArray(exports)) return exports.flatMap(exportedFiles);
  return Object.entries(isRecord(exports) ? exports : {}).flatMap(([key, value]) =>
    [".", "node", "import", "require", "default"].includes(key) ? exportedFiles(value) : [],
  );
}

function findModule(stem: string): string | undefined {
  for (const extension of [...EXTENSIONS, "", "/index.js"])
    if (isFile(stem + extension)) return stem + extension;
  return undefined;
}

function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}
