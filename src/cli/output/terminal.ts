/** Writes to standard output and standard error, with control characters made harmless. */

import { printable } from "../../base/printable.ts";

/** Prints a command's result on standard output. */
export function print(text: string): void {
  process.stdout.write(`${printable(text)}\n`);
}

/** Prints a warning or a progress message on standard error. */
export function warn(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

const printed = new Set<string>();

/** Prints a message on standard error at most once, even if the code that prints it is retried. */
export function warnOnce(text: string): void {
  if (!printed.has(text)) warn(text);
  printed.add(text);
}
