/** Writes to standard output and standard error, with control characters made harmless. */

import { AsyncLocalStorage } from "node:async_hooks";
import { printable } from "../../base/printable.ts";

const captured = new AsyncLocalStorage<string[]>();

/** Runs a part of a command for the console, and returns what it would have printed. */
export async function withCapturedOutput<T>(
  work: () => Promise<T>,
): Promise<{ result: T; output: string[] }> {
  const output: string[] = [];
  return { result: await captured.run(output, work), output: [...new Set(output)] };
}

function write(stream: NodeJS.WriteStream, text: string): void {
  const output = captured.getStore();
  if (output) output.push(text);
  else stream.write(`${printable(text)}\n`);
}

/** Prints a command's result on standard output. */
export function print(text: string): void {
  write(process.stdout, text);
}

/** Prints a warning or a progress message on standard error. */
export function warn(text: string): void {
  write(process.stderr, text);
}

const printed = new Set<string>();

/** Prints a message on standard error at most once, even if the code that prints it is retried. */
export function warnOnce(text: string): void {
  if (captured.getStore()) return warn(text);
  if (!printed.has(text)) warn(text);
  printed.add(text);
}
