/** Decides when web-globals.ts is loaded. Node's `Request` and `Response` take 5 MiB, and not every function uses them. */

import { readFileSync, statSync } from "node:fs";
import { KIB } from "../../src/base/streams.ts";

const WEB_GLOBAL = /\b(Request|Response|fetch)\b/;
const IMPORT_OF_PACKAGE = /\b(import|require)\b(?![^"'`]*["']node:)/;
const MAX_SEARCHED_BYTES = 64 * KIB;

let installed: Promise<void> | undefined;

export function loadWebGlobals(): Promise<void> {
  return (installed ??= import("./web-globals.ts").then(({ installWebGlobals }) => installWebGlobals()));
}

/** Returns false only for a single file that names none of these globals, and imports no package that might. */
export function mayUseWebGlobals(code: string): boolean {
  const stats = statSync(code, { throwIfNoEntry: false });
  if (!stats?.isFile() || stats.size > MAX_SEARCHED_BYTES) return true;
  const text = readFileSync(code, "latin1");
  return WEB_GLOBAL.test(text) || IMPORT_OF_PACKAGE.test(text);
}
