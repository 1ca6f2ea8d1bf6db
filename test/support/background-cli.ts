/** Runs a `clad` command that does not exit on its own, such as `clad function log --follow`. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished } from "vitest";
import { CLAD, words, type RunOptions } from "./commands.ts";
import { eventually } from "./eventually.ts";

/** Starts `clad` in the background. The process is killed when the test ends. */
export function startBackgroundCli(line: string, options: Pick<RunOptions, "cwd" | "env">) {
  const [node = "", ...args] = [...CLAD, ...words(line)];
  const child = spawn(node, args, options);
  const ended = once(child, "close").then(([status]) => status as number | null);
  let output = "";
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (chunk: Buffer) => (output += chunk.toString()));
  onTestFinished(() => void child.kill("SIGKILL"));
  return {
    ended,
    output: () => output,
    prints: (text: string) => eventually(() => expect(output).toContain(text)),
    stop: () => (child.kill("SIGINT"), ended),
  };
}
