/** Runs the main function of a process, which is a component or a `clad` command, and sets its exit status. */

import { errorCodeOf, messageOf } from "../base/errors.ts";
import { printable } from "../base/printable.ts";

/** Runs `main`, prints its error with `formatError` if it fails, flushes the output and exits. */
export async function exitAfter(
  main: () => Promise<unknown>,
  formatError: (error: unknown) => string,
  isVerbose = () => false,
): Promise<void> {
  const printError = (text: string) => process.stderr.write(`${printable(text)}\n`);
  // EPIPE is not a failure: a reader such as `head` may exit before the output ends.
  process.stdout.once("error", (error) => errorCodeOf(error) === "EPIPE" || printError(messageOf(error)));
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);

  let status = 0;
  try {
    await main();
  } catch (error) {
    status = 1;
    printError(`Error: ${formatError(error)}`);
    if (isVerbose()) console.error(error);
  }
  // Writes to a pipe are asynchronous, and `process.exit` would drop them.
  for (const stream of [process.stdout, process.stderr]) await new Promise((done) => stream.write("", done));
  process.exit(status || process.exitCode);
}
