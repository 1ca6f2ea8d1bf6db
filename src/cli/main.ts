#!/usr/bin/env node
import type { Command } from "commander";
import { COMPONENTS } from "../api/names.ts";
import { codeOf, messageOf } from "../base/errors.ts";
import { favourMemory } from "../base/memory.ts";
import { explain } from "./support/explain.ts";
import { note } from "./support/output.ts";

// A reader such as `head` may leave before we have finished.
process.stdout.on("error", (error) => codeOf(error) === "EPIPE" || note(messageOf(error)));
process.stderr.on("error", () => undefined);

let program: Command | undefined;

async function run(args: string[]): Promise<unknown> {
  // Our own pods have no use for the rest of the CLI, and would hold its code for as long as they run.
  const component = COMPONENTS.find((name) => args.join(" ") === `serve ${name}`);
  if (component && component !== "router") favourMemory();
  if (component) return (await import("./serve.ts")).serve(component);

  program = (await import("./program.ts")).createProgram();
  const attached = (await import("./support/flags.ts")).attachValues(program, args);
  // `--version` cannot be a global flag, because `env create` has one of its own.
  return program.parseAsync(args.join() === "--version" ? ["version", "--client-only"] : attached, {
    from: "user",
  });
}

let status = 0;
try {
  await run(process.argv.slice(2));
} catch (error) {
  status = 1;
  note(`Error: ${explain(error)}`);
  if (Number(program?.opts().verbosity) >= 2) console.error(error);
}
// Once the output is out, since a pipe takes it asynchronously.
process.stdout.write("", () => process.stderr.write("", () => process.exit(status)));
