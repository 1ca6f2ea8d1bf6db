/** Sets a function's environment variables in the Node.js or binary runtime. */

import { existsSync, readFileSync } from "node:fs";
import { variablesFileOf, type VariableEntries } from "../src/api/load-variables.ts";
import { IS_BUILT_IN } from "./invocation.ts";

/**
 * Sets the variables that the fetcher has written for this code, and returns their values. Node.js applies a new
 * `TZ` by itself.
 */
export function setVariables(code: string): string[] {
  const file = variablesFileOf(code);
  if (!IS_BUILT_IN || !existsSync(file)) return [];
  const variables = JSON.parse(readFileSync(file, "utf8")) as VariableEntries;
  for (const [name, value] of variables) process.env[name] = value;
  return variables.map(([, value]) => value);
}
