/** Builders split a command at spaces and run it with no shell. One that needs a shell is given to them as a script. */
import { stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

/** Operators, expansions, quotes, patterns, or a variable that is set in front. */
const SHELL_SYNTAX = /[;|&`$()<>\n'"*]|^\w+=/;

const SCRIPT = ".cladding-build.sh";

/** The command for the builder, which runs it in `source`, or beside it if that is a file. */
export async function commandForBuilder(command: string, source: string): Promise<string> {
  if (!SHELL_SYNTAX.test(command)) return command;
  const script = (await stat(source)).isDirectory() ? join(source, SCRIPT) : source + SCRIPT;
  // It deletes itself, so that it is no part of the result. `wx` does not write through a link of that name.
  await writeFile(script, `rm "$0"; ${command.replaceAll("\r\n", "\n")}\n`, { flag: "wx", mode: 0o644 });
  return `sh ${basename(script)}`;
}
