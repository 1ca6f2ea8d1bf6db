/** A failure that the person running us can mend. Its message names the cause and the fix, and is shown bare. */
export class UserError extends Error {}

export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A connection that failed on every address of a host has a code but no message.
  return error.message || (errorCodeOf(error) ?? error.name);
}

/** The system error code, such as `ENOENT`, of an error or of its cause. */
export function errorCodeOf(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  return "code" in error && typeof error.code === "string" ? error.code : errorCodeOf(error.cause);
}

/** For `.catch()`: a missing file becomes `undefined`, and any other error stays one. */
export function ignoreMissing(error: unknown): undefined {
  if (errorCodeOf(error) === "ENOENT") return undefined;
  throw error;
}
