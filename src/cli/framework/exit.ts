import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { explain } from "./format-error.ts";
import { note } from "../output/terminal.ts";

/** Does a process's whole work, explains a failure, and ends the process. */
export async function exitAfter(work: () => Promise<unknown>, isVerbose = () => false): Promise<void> {
  // A reader such as `head` may leave before we have finished.
  process.stdout.on("error", (error) => errorCodeOf(error) === "EPIPE" || note(messageOf(error)));
  process.stderr.on("error", () => undefined);

  let status = 0;
  try {
    await work();
  } catch (error) {
    status = 1;
    note(`Error: ${explain(error)}`);
    if (isVerbose()) console.error(error);
  }
  // A pipe takes the output asynchronously.
  for (const stream of [process.stdout, process.stderr]) await new Promise((done) => stream.write("", done));
  process.exit(status || process.exitCode);
}
