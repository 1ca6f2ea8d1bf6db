/** Defines one build, and runs its commands. */

import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { commandFor } from "../executable.ts";
import { startCommand } from "../process.ts";
import { eachLine } from "./output.ts";

export interface BuildTask {
  source: string;
  artifact: string;
  /** The build's TMPDIR, which is deleted with the source. */
  tempDir: string;
  /** The variables of the build's commands. */
  env: NodeJS.ProcessEnv;
  /** Whether the dependencies must be installed again, even if they are cached. */
  isFresh: boolean;
  signal: AbortSignal;
  writeLog: (line: string) => void;
}

/** Runs a command in the source folder, and writes its output to the build's log. It rejects if the command fails. */
export async function run(
  [program = "", ...args]: string[],
  { source, env, signal, writeLog }: BuildTask,
): Promise<void> {
  const cwd = (await stat(source)).isDirectory() ? source : dirname(source);
  const script = resolve(cwd, program);
  const isInSource = program.includes("/") && script.startsWith(`${source}/`) && existsSync(script);
  const command = [...(isInSource ? await commandFor(script) : [program]), ...args];
  signal.throwIfAborted();
  const { child, ended } = startCommand(command, { cwd, env, signal });
  child.stdin.end();
  for (const output of [child.stdout, child.stderr]) eachLine(output, writeLog);
  await ended;
}

/** Runs a command, and returns its output. The output goes to the build's log only if the command fails. */
export async function outputOf(command: string[], task: BuildTask): Promise<string> {
  const lines: string[] = [];
  await run(command, { ...task, writeLog: (line) => lines.push(line) }).catch((error: unknown) => {
    lines.forEach((line) => task.writeLog(line));
    throw error;
  });
  return lines.join("\n");
}

/** Returns the task with default values for variables. The Environment's own values take precedence. */
export function withDefaults(task: BuildTask, env: NodeJS.ProcessEnv): BuildTask {
  return { ...task, env: { ...env, ...task.env } };
}
