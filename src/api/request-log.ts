/**
 * Defines how a built-in runtime marks the log lines of a request, and how `clad fn log` finds them. The Python
 * runtime writes the same format.
 */

const JSON_OBJECT_START = /^\{\s*"/;

/** Adds the id to a line. A JSON object gets it as a field, so that log collectors can still parse the line. */
export function withRequestId(line: string, requestId: string): string {
  return JSON_OBJECT_START.test(line) && line.trimEnd().endsWith("}")
    ? jsonPrefix(requestId) + line.slice(1)
    : `[${requestId}] ${line}`;
}

export function hasRequestId(line: string, requestId: string): boolean {
  return `${line} `.startsWith(`[${requestId}] `) || line.startsWith(jsonPrefix(requestId));
}

function jsonPrefix(requestId: string): string {
  return `{"requestId":${JSON.stringify(requestId)},`;
}

/** Returns the line that ends a request. `path` must have no query, because that often contains secrets. */
export function requestSummary(method: string, path: string, status: number, durationMs: number): string {
  return `${method} ${path} ${status} ${Math.round(durationMs)} ms`;
}
