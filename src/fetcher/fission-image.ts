/** Tells the user when a function needs a built-in runtime, and its Environment has one of Fission's images. */

import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { SpecializeRequest } from "../api/protocol.ts";
import type { RuntimeName } from "../api/runtimes.ts";
import { KIB, MIB } from "../base/streams.ts";
import { FetcherError } from "./errors.ts";
import { unsupportedEntryPoint } from "./python-entry-point.ts";

/** Larger files are not read. The limit for Python is lower, because that check is part of every cold start. */
const MAX_BYTES = { python: 256 * KIB, node: 16 * MIB };

/** Matches code that defines or exports `fetch`, and not code that only calls it. */
const DEFINES_FETCH = /\b(async|function|const)\s+fetch\b|[{,]\s*fetch\s*([:,}]|as\b|\([^()]*\)\s*\{)/;

/**
 * Throws if the entry point is one that Fission's python-env would load, and then fail to call. `code` is the
 * function's file or folder.
 */
export function requireCallableEntryPoint(code: string, request: SpecializeRequest): void {
  if (request.FetchReq.fissionImage?.runtime !== "python") return;
  const { text, name } = pythonEntryPoint(code, request);
  const found = unsupportedEntryPoint(text, name);
  if (found) throw needsBuiltInRuntime(`its entry point "${name}" is ${found}`, "python", request);
}

/** Returns an error for a failed load, if the cause is code that only a built-in runtime can run. */
export function unsupportedCodeError(
  code: string,
  request: SpecializeRequest,
  response: string,
): FetcherError | undefined {
  if (request.FetchReq.fissionImage?.runtime === "python") {
    const { text, name } = pythonEntryPoint(code, request);
    if (/^(from|import) cladding\b/m.test(text))
      return needsBuiltInRuntime("it imports the module cladding", "python", request);
    const isMissing = !new RegExp(`\\b(def|import) ${name}\\b|^${name}\\b`, "m").test(text);
    const app = isMissing ? unsupportedEntryPoint(text, "app") : undefined;
    return app
      ? needsBuiltInRuntime(`it has no function "${name}", but ${app}`, "python", request)
      : undefined;
  }
  // If the export is not a function, Fission's node-env responds with the export as JSON.
  if (response.startsWith("{") && response.includes('"_basePath":'))
    return needsBuiltInRuntime("it exports a Hono app", "node", request);
  if (response.trim() !== "{}") return undefined;
  const stem = request.LoadReq.functionName.split(".")[0] || "index";
  const text = readFirst([code, ...[".js", ".mjs", ".cjs"].map((end) => join(code, stem + end))], "node");
  // A syntax error and an exception get the same response.
  return DEFINES_FETCH.test(text)
    ? needsBuiltInRuntime("it seems to export a Fetch handler", "node", request)
    : undefined;
}

function needsBuiltInRuntime(cause: string, runtime: RuntimeName, { FetchReq }: SpecializeRequest) {
  const flags = `-n ${FetchReq.package.namespace} --name ${FetchReq.fissionImage?.environment ?? "ENV"}`;
  return new FetcherError(
    500,
    "LoadFailed",
    `The code does not load: ${cause}, which Fission's ${runtime}-env cannot run. Use the built-in runtime: clad env update ${flags} --runtime ${runtime}`,
  );
}

/** Returns the text of the module that Fission's python-env imports, and the name that it takes from the module. */
function pythonEntryPoint(code: string, { LoadReq }: SpecializeRequest) {
  const entryPoint = LoadReq.envVersion < 2 ? "" : LoadReq.functionName;
  const [, module = "main", name = "main"] = /^(?:([\w.]+)[.:])?(\w+)$/.exec(entryPoint) ?? [];
  const stem = join(code, ...module.split("."));
  return { text: readFirst([code, join(stem, "__init__.py"), `${stem}.py`], "python"), name };
}

/** Returns the text of the first path that is a file, or an empty string if that cannot be read. */
function readFirst(paths: string[], language: keyof typeof MAX_BYTES): string {
  try {
    for (const path of paths) {
      const stats = statSync(path, { throwIfNoEntry: false });
      if (stats?.isFile())
        return stats.size > MAX_BYTES[language] ? "" : new TextDecoder().decode(readFileSync(path));
    }
  } catch {
    /** The runtime reports what is wrong with the path. */
  }
  return "";
}
