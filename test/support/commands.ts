/** Runs programs and creates temporary folders for tests. */

import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CLAD = [process.execPath, join(ROOT, "dist/clad.js")];

export interface CommandResult {
  status: number;
  stdout: string;
  stderr: string;
}

export interface RunOptions {
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  input?: string;
}

/** Runs a command, and returns its exit status and output. It does not throw if the command fails. */
export function attempt(
  [program = "", ...args]: string[],
  { env, cwd = ROOT, input }: RunOptions = {},
): Promise<CommandResult> {
  // The developer's `FISSION_*` variables are removed, because they could point a test at another install.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("FISSION_"));
  const options = { cwd, env: { ...Object.fromEntries(inherited), ...env }, maxBuffer: 2 ** 26 };
  return new Promise((resolve) => {
    const child = execFile(program, args, options, (error, stdout, stderr) =>
      resolve({
        status: error ? Number(error.code) || 1 : 0,
        stdout,
        stderr: stderr || (error?.message ?? ""),
      }),
    );
    child.stdin?.on("error", () => undefined).end(input);
  });
}

/** Runs a command and returns its stdout. If the command fails, it throws an error with the output. */
export async function succeed(command: string[], options?: RunOptions): Promise<string> {
  const { status, stdout, stderr } = await attempt(command, options);
  if (status !== 0) throw new Error(`${command.join(" ")} ended with ${status}:\n${stdout}${stderr}`);
  return stdout;
}

/** Splits a command line at its spaces, and appends `more`, whose arguments may contain spaces. */
export function words(line: string, more: string[] = []): string[] {
  return [...line.split(" ").filter(Boolean), ...more];
}

/** A temporary folder. */
export interface Scratch {
  dir: string;
  /** Writes a file, and returns its path. */
  file(name: string, content: string | Buffer, mode?: number): string;
  remove(): void;
}

export function scratch(): Scratch {
  const dir = mkdtempSync(join(tmpdir(), "cladding-test-"));
  return {
    dir,
    file(name, content, mode) {
      mkdirSync(dirname(join(dir, name)), { recursive: true });
      writeFileSync(join(dir, name), content, { mode });
      return join(dir, name);
    },
    remove: () => rmSync(dir, { recursive: true, force: true }),
  };
}
