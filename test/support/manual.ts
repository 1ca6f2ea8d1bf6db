/** Reads the shell commands out of a page of the manual, and runs them as a reader would in a terminal. */
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { expect } from "vitest";
import { ROOT } from "./commands.ts";

export interface CodeBlock {
  /** The content of an `sh` block. */
  commands: string;
  /** The content of the `text` block right after it, which shows the last lines that the commands print. */
  shownOutput?: string;
}

/** Returns a page's `sh` blocks. Throws on any other block, so that a page cannot show something that goes unchecked. */
export function readCodeBlocks(page: string): CodeBlock[] {
  const blocks: CodeBlock[] = [];
  const fences = readFileSync(join(ROOT, page), "utf8").matchAll(/^ *```(.*)\n([^]*?)^ *```$/gm);
  for (const [, language, content = ""] of fences) {
    const previous = blocks.at(-1);
    if (language === "sh") blocks.push({ commands: content });
    else if (language === "text" && previous && !previous.shownOutput) previous.shownOutput = content;
    else throw new Error(`${page} has a block that is neither "sh" nor the "text" after one:\n${content}`);
  }
  return blocks;
}

/** Returns a pattern for output that ends with the shown lines. `...` stands for any text, and column widths may differ. */
function outputPattern(shownOutput: string): RegExp {
  const escape = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/ +/g, " +");
  return new RegExp(`(^|\\n)${shownOutput.trimEnd().split("...").map(escape).join(".*")}\\n?$`);
}

const FAILED = "[a command failed]";
const FINISHED = "[the block has finished]";

/** Starts a bash session. Its variables and working directory carry over from one `run` to the next. */
export function openTerminal(env: NodeJS.ProcessEnv) {
  const bash = spawn("bash", { cwd: ROOT, env, detached: true, stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(bash.stdout)[Symbol.asyncIterator]();
  bash.stdin.write(`trap 'echo "${FAILED}"' ERR\n`);

  return {
    /** Runs commands until they finish, or until they print `lastLine`. */
    async run(commands: string, lastLine = FINISHED): Promise<{ output: string; failed: boolean }> {
      bash.stdin.write(`{\n${commands}\n} </dev/null 2>&1; echo "${FINISHED}"\n`);
      let output = "";
      for (;;) {
        const line = await lines.next();
        if (line.done) throw new Error(`The shell exited while it ran:\n${commands}\n${output}`);
        output += `${line.value}\n`;
        if (line.value.includes(lastLine) || line.value.includes(FINISHED)) break;
      }
      return {
        output: output.replaceAll(`${FAILED}\n`, "").replace(`${FINISHED}\n`, ""),
        failed: output.includes(FAILED),
      };
    },
    /** Stops the shell and every command that it still runs. */
    close(): void {
      if (bash.pid && bash.exitCode === null) process.kill(-bash.pid, "SIGTERM");
    },
  };
}

/** Runs a block's commands, and checks that they print what the page shows. They must fail exactly if it shows an error. */
export async function checkBlock(
  terminal: ReturnType<typeof openTerminal>,
  { commands, shownOutput }: CodeBlock,
): Promise<void> {
  const { output, failed } = commands.trim() ? await terminal.run(commands) : { output: "", failed: false };
  expect(failed, `${commands}\n${output}`).toBe(shownOutput?.startsWith("Error:") ?? false);
  if (shownOutput) expect(output, commands).toMatch(outputPattern(shownOutput));
}
