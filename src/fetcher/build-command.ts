/**
 * Prepares a build command for the builder. A builder splits a command at spaces and runs it without a shell,
 * so a command that needs a shell is written to a script.
 */

import { stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { shellQuote } from "../base/shell.ts";

/** Matches shell operators, expansions, quotes, globs and a leading variable assignment. */
const SHELL_SYNTAX = /[;|&`$()<>\n'"*]|^\w+=/;

const SCRIPT = ".cladding-build.sh";

/** Matches a shell script in the source, such as `./build.sh`, where it is used as a command. */
const SOURCE_SCRIPT = /(?<=(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*["']?)\.\/[\w./-]+\.sh(?![\w./-])/g;

/**
 * Returns the command to send to the builder, and writes a script first if the command needs a shell. The
 * builder runs the command in `source`, or in its parent folder if `source` is a file.
 */
export async function prepareBuildCommand(command: string, source: string): Promise<string> {
  if (!SHELL_SYNTAX.test(command)) return command;
  const script = (await stat(source)).isDirectory() ? join(source, SCRIPT) : source + SCRIPT;
  // `wx` fails if the name exists, so the script is never written through a symlink.
  await writeFile(script, scriptFor(command.replaceAll("\r\n", "\n"), source), { flag: "wx", mode: 0o644 });
  return `sh ${basename(script)}`;
}

function scriptFor(command: string, source: string): string {
  return [
    // The script deletes itself, so that it does not end up in the build's output.
    'rm "$0"',
    ...[...new Set(command.match(SOURCE_SCRIPT))].map(repairScriptCommand),
    `sh -c ${shellQuote(command)} || exit`,
    // A command such as `npm install && npm run build` works in the source folder and ignores $DEPLOY_PKG.
    'if [ -e "$DEPLOY_PKG" ] || [ -L "$DEPLOY_PKG" ]; then exit; fi',
    "echo 'The command created nothing at $DEPLOY_PKG, so the source folder is the result.'",
    `ln -s ${shellQuote(basename(source))} "$DEPLOY_PKG"\n`,
  ].join("\n");
}

/**
 * Returns shell code that repairs a script that lost its executable bit or was saved on Windows. The code
 * replaces the script with a copy, because another user may own the original.
 */
function repairScriptCommand(path: string): string {
  const copy = path + SCRIPT;
  return `if [ -f ${path} ] && { [ ! -x ${path} ] || grep -q -e '\r' -e '^\uFEFF' ${path}; }; then
    sed -e '1s/^\uFEFF//' -e 's/\r$//' ${path} > ${copy} && chmod 755 ${copy} && mv -f ${copy} ${path}
  fi`;
}
