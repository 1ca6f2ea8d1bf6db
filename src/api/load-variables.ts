/**
 * Defines how a function's variables reach a built-in runtime that is running already. The fetcher writes them to
 * a file beside the code, and the runtime sets them before it loads that code. They are not part of the load
 * request, because that request is not signed.
 */

/** Returns the file that holds the variables for this code, as a JSON list of names and values. */
export function variablesFileOf(code: string): string {
  return `${code}.variables`;
}

export type VariableEntries = [name: string, value: string][];

/**
 * Fetcher to runtime: the same as `/v2/specialize`, for code that must not load without its variables. A runtime
 * that cannot read the file does not have this path, and so loads nothing.
 */
export const LOAD_WITH_VARIABLES_PATH = "/cladding/v1/specialize";

/**
 * If the kubelet sets a `newdeploy` function's variables, it gives them to the fetcher too, with this prefix. The
 * fetcher can then check their names, and keep their values out of its messages.
 */
export const COPY_PREFIX = "CLADDING_COPY_";
