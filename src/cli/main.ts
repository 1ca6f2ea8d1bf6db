#!/usr/bin/env node
import { codeOf, messageOf } from "../base/errors.ts";
import { createProgram } from "./program.ts";
import { explain } from "./support/explain.ts";
import { attachValues } from "./support/flags.ts";
import { note } from "./support/output.ts";

// A reader such as `head` may leave before we have finished.
process.stdout.on("error", (error) => codeOf(error) === "EPIPE" || note(messageOf(error)));
process.stderr.on("error", () => undefined);

const program = createProgram();
const args = attachValues(program, process.argv.slice(2));
let status = 0;
try {
  // `--version` cannot be a global flag, because `env create` has one of its own.
  await program.parseAsync(args.join() === "--version" ? ["version", "--client-only"] : args, {
    from: "user",
  });
} catch (error) {
  status = 1;
  note(`Error: ${explain(error)}`);
  if (Number(program.opts().verbosity) >= 2) console.error(error);
}
// Once the output is out, since a pipe takes it asynchronously.
process.stdout.write("", () => process.stderr.write("", () => process.exit(status)));
