/** Decides how to run a user's program or script. */

import { constants, existsSync } from "node:fs";
import { access, chmod, copyFile, mkdtemp, open, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { hasUtf16Mark, utf16Advice } from "../src/base/utf16.ts";

const ELF = "\x7fELF";

/**
 * Runs `sh` scripts. Fission's images have Alpine's `sh`, which supports `[[`, `source` and `echo -e`.
 * Debian's `sh` does not, but bash does.
 */
const BASH = "/bin/bash";

/**
 * Returns the command that runs a program or script, even if it lost its executable bit or was saved on
 * Windows. If a script's interpreter is missing, the shell runs it, as it runs every script in Fission's
 * binary-env.
 */
export async function commandFor(path: string): Promise<string[]> {
  const bytes = await readFileStart(path);
  if (hasUtf16Mark(bytes)) throw new Error(utf16Advice("The script"));
  const start = bytes.toString();
  if (start.startsWith(ELF)) return [(await isExecutable(path)) ? path : await executableCopy(path)];

  const [, interpreter = "", rest = ""] = /^#!\s*(\S+)(.*)/.exec(normalizeScript(start)) ?? [];
  const option = rest.trim();
  const named = isInstalled(interpreter, option) ? [interpreter, ...(option ? [option] : [])] : ["/bin/sh"];
  const shell = named.findIndex((word) => basename(word) === "sh");
  const command = shell >= 0 && existsSync(BASH) ? [BASH, "--norc", ...named.slice(shell + 1)] : named;
  const isShell = command.some((word) => /^(ba|da|a|k|z)?sh$/.test(basename(word)));
  // Only shells fail on a byte order mark or CRLF. The last argument becomes `$0`.
  return isShell && /^(\uFEFF|.*\r)/.test(start)
    ? [...command, "-c", normalizeScript(await readFile(path, "utf8")), path]
    : [...command, path];
}

function normalizeScript(script: string): string {
  return script.replace(/^\uFEFF/, "").replaceAll(script.includes("\n") ? "\r\n" : "\r", "\n");
}

function isInstalled(interpreter: string, option: string): boolean {
  if (basename(interpreter) !== "env" || !/^\w[\w.-]*$/.test(option)) return existsSync(interpreter);
  const folders = (process.env.PATH ?? "").split(delimiter);
  return existsSync(interpreter) && folders.some((folder) => existsSync(join(folder, option)));
}

async function readFileStart(path: string): Promise<Buffer> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read();
    return buffer.subarray(0, bytesRead);
  } finally {
    await file.close();
  }
}

function isExecutable(path: string): Promise<boolean> {
  return access(path, constants.X_OK).then(
    () => true,
    () => false,
  );
}

/**
 * Returns an executable copy. The fetcher owns the original and may be another user, so `chmod` could fail.
 */
async function executableCopy(path: string): Promise<string> {
  const copy = join(await mkdtemp(join(tmpdir(), "cladding-")), basename(path));
  await copyFile(path, copy);
  await chmod(copy, 0o755);
  return copy;
}
