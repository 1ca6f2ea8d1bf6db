/** Builders split a command at spaces and run it with no shell. One that needs a shell is given to them as a script. */
import { stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

/** Operators, expansions, quotes, patterns, or a variable that is set in front. */
const SHELL_SYNTAX = /[;|&`$()<>\n'"*]|^\w+=/;

const SCRIPT = ".cladding-build.sh";

/** A shell script of the source, where it stands as a command. */
const OWN_SCRIPT = /(?<=(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*["']?)\.\/[\w./-]+\.sh(?![\w./-])/g;

/** The command for the builder, which runs it in `source`, or beside it if that is a file. */
export async function commandForBuilder(command: string, source: string): Promise<string> {
  if (!SHELL_SYNTAX.test(command)) return command;
  const script = (await stat(source)).isDirectory() ? join(source, SCRIPT) : source + SCRIPT;
  // `wx` does not write through a link of that name.
  await writeFile(script, scriptFor(command.replaceAll("\r\n", "\n"), source), { flag: "wx", mode: 0o644 });
  return `sh ${basename(script)}`;
}

function scriptFor(command: string, source: string): string {
  return [
    // It is no part of the result.
    'rm "$0"',
    ...[...new Set(command.match(OWN_SCRIPT))].map(madeRunnable),
    `sh -c ${quoted(command)} || exit`,
    // A command such as `npm install && npm run build` works in the source's folder, and knows nothing of $DEPLOY_PKG.
    'if [ -e "$DEPLOY_PKG" ] || [ -L "$DEPLOY_PKG" ]; then exit; fi',
    "echo 'The command has made nothing at $DEPLOY_PKG, so the source folder is the result.'",
    `ln -s ${quoted(basename(source))} "$DEPLOY_PKG"\n`,
  ].join("\n");
}

/** It may have lost its executable bit or been saved on Windows. A copy takes its place, since it may be another user's. */
function madeRunnable(path: string): string {
  const copy = path + SCRIPT;
  return `if [ -f ${path} ] && { [ ! -x ${path} ] || grep -q -e '\r' -e '^\uFEFF' ${path}; }; then
    sed -e '1s/^\uFEFF//' -e 's/\r$//' ${path} > ${copy} && chmod 755 ${copy} && mv -f ${copy} ${path}
  fi`;
}

function quoted(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
