/**
 * Defines how a built-in runtime marks the log lines of a request, and how `clad fn log` finds them. The Python
 * runtime writes the same format.
 */

import { isRecord, parseJson } from "../base/data.ts";

const JSON_OBJECT_START = /^\{\s*"/;

const FIELD = "requestId";
/** The field for a line that has its own `requestId`. A parser keeps only one of two fields with the same name. */
const OTHER_FIELD = "claddingRequestId";

/** Adds the id to a line. A JSON object gets it as a field, so that log collectors can still parse the line. */
export function withRequestId(line: string, requestId: string): string {
  return JSON_OBJECT_START.test(line) && line.trimEnd().endsWith("}")
    ? jsonPrefix(hasOwnId(line) ? OTHER_FIELD : FIELD, requestId) + line.slice(1)
    : `[${requestId}] ${line}`;
}

export function hasRequestId(line: string, requestId: string): boolean {
  return (
    `${line} `.startsWith(`[${requestId}] `) ||
    [FIELD, OTHER_FIELD].some((field) => line.startsWith(jsonPrefix(field, requestId)))
  );
}

function hasOwnId(line: string): boolean {
  const parsed = line.includes(`"${FIELD}"`) && parseJson(line);
  return isRecord(parsed) && FIELD in parsed;
}

function jsonPrefix(field: string, requestId: string): string {
  return `{"${field}":${JSON.stringify(requestId)},`;
}

/** Returns the line that ends a request. `path` must have no query, because that often contains secrets. */
export function requestSummary(method: string, path: string, status: number, durationMs: number): string {
  return `${method} ${path} ${status} ${Math.round(durationMs)} ms`;
}
