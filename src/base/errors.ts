/** The error type for mistakes that users can fix, and functions that read errors. */

/**
 * An error that the user can fix. Its message names the cause and the fix, and is shown without a stack
 * trace.
 */
export class UserError extends Error {}

export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A connection that failed on every address of a host has a code but no message.
  return error.message || (errorCodeOf(error) ?? error.name);
}

/** Returns the system error code, such as `ENOENT`, of an error or of its cause. */
export function errorCodeOf(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  return "code" in error && typeof error.code === "string" ? error.code : errorCodeOf(error.cause);
}

/** A `.catch()` handler that returns `undefined` for a missing file, and rethrows any other error. */
export function ignoreMissing(error: unknown): undefined {
  if (errorCodeOf(error) === "ENOENT") return undefined;
  throw error;
}
