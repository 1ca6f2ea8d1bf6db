/** Finds the handler among a module's exports, and decides how it must be called. */

import type { RequestListener } from "node:http";
import { isRecord } from "../../src/base/data.ts";
import { IS_BUILT_IN } from "../invocation.ts";
import { USE_BUILT_IN } from "./failure.ts";
import type { FetchApp } from "./fetch-handler.ts";
import type { FissionFunction } from "./fission-handler.ts";

export type Exports = Record<string, unknown>;

export type Handler =
  | { kind: "fission"; call: FissionFunction }
  | { kind: "fetch"; app: FetchApp }
  | { kind: "express"; app: RequestListener };

const METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

const WHAT_TO_EXPORT =
  "Export { fetch(request) }, an app that has fetch, an Express app, or a function that takes { request, response }.";

/**
 * Returns the export called `name`, or the default export. `stem` is the file's name in an entry point, for
 * the error message.
 */
export function findHandler(module: Exports, stem: string, name?: string): Handler {
  // CommonJS puts its exports under `default`.
  const inner = module.default as Exports | undefined;
  const exports: Exports = { ...inner, ...module };
  const candidates = name ? [module[name], inner?.[name]] : [inner?.default, module.default];
  const found = (name ? candidates : candidates.toReversed()).find(isFunction);
  const handler = found ? functionHandler(found) : fetchHandler(name ? candidates : [...candidates, module]);

  if (handler && (IS_BUILT_IN || handler.kind === "fission")) return handler;
  if (handler)
    throw new Error(
      `it exports ${handler.kind === "fetch" ? "a Fetch handler" : "an Express app"}, which Fission's Node.js image cannot run. ${USE_BUILT_IN}`,
    );
  const names = Object.keys(exports).filter((key) => isFunction(exports[key]) || hasFetch(exports[key]));
  const isObject = candidates.some((each) => isRecord(each) && isFunction(each.listen));
  const hint =
    names.length > 0 && !isObject
      ? ` Its entry points are ${names.map((key) => `${stem}.${key}`).join(", ")}.`
      : "";
  const advice = IS_BUILT_IN ? ` ${WHAT_TO_EXPORT}` : "";
  throw new Error(`it exports no ${name ? `function named "${name}"` : "default function"}.${hint}${advice}`);
}

function functionHandler(exported: AnyFunction): Handler {
  const { handle, listen } = exported as unknown as Exports;
  if (isFunction(handle) && isFunction(listen)) return { kind: "express", app: exported };
  if (IS_BUILT_IN && isFunction(handle) && "stack" in exported)
    throw new Error("it exports an Express router. Export an app instead: express().use(router).");
  if (IS_BUILT_IN && /^class\b/.test(String(exported)))
    throw new Error(`it exports a class. ${WHAT_TO_EXPORT}`);
  return { kind: "fission", call: exported };
}

function fetchHandler(candidates: unknown[]): Handler | undefined {
  const app = candidates.find(hasFetch) ?? candidates.filter(isRecord).map(appFromMethods).find(Boolean);
  return app && { kind: "fetch", app };
}

/** Returns an app for a module that exports a function for each method, as on Vercel. */
function appFromMethods(exports: Exports): FetchApp | undefined {
  const functionFor = (method: string) => exports[method] ?? (method === "HEAD" ? exports.GET : undefined);
  const allowed = METHODS.filter((method) => isFunction(functionFor(method)));
  if (allowed.length === 0) return undefined;
  return {
    fetch: (request, ...rest) =>
      allowed.includes(request.method)
        ? (functionFor(request.method) as AnyFunction)(request, ...rest)
        : new Response("Method not allowed", { status: 405, headers: { allow: allowed.join(", ") } }),
  };
}

type AnyFunction = (...args: unknown[]) => unknown;

function isFunction(value: unknown): value is AnyFunction {
  return typeof value === "function";
}

function hasFetch(value: unknown): value is FetchApp {
  return isRecord(value) && isFunction(value.fetch);
}
