import { constants, existsSync } from "node:fs";
import { access, chmod, copyFile, mkdtemp, open, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";

const ELF = "\x7fELF";

/**
 * The command that runs a user's program or script, which may have lost its executable bit or been saved on Windows.
 * A script whose interpreter is missing goes to `/bin/sh`, as every script does in Fission's binary-env.
 */
export async function commandFor(path: string): Promise<string[]> {
  const start = await startOf(path);
  if (start.startsWith(ELF)) return [(await isExecutable(path)) ? path : await executableCopy(path)];

  const [, interpreter = "", rest = ""] = /^#!\s*(\S+)(.*)/.exec(cleaned(start)) ?? [];
  const option = rest.trim();
  const command = isInstalled(interpreter, option) ? [interpreter, ...(option ? [option] : [])] : ["/bin/sh"];
  const isShell = command.some((word) => /^(ba|da|a|k|z)?sh$/.test(basename(word)));
  // Other interpreters cope by themselves. The last argument becomes `$0`.
  return isShell && /^(\uFEFF|.*\r\n)/.test(start)
    ? [...command, "-c", cleaned(await readFile(path, "utf8")), path]
    : [...command, path];
}

function cleaned(script: string): string {
  return script.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n");
}

function isInstalled(interpreter: string, option: string): boolean {
  if (basename(interpreter) !== "env" || !/^\w[\w.-]*$/.test(option)) return existsSync(interpreter);
  const folders = (process.env.PATH ?? "").split(delimiter);
  return existsSync(interpreter) && folders.some((folder) => existsSync(join(folder, option)));
}

async function startOf(path: string): Promise<string> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read();
    return buffer.toString("utf8", 0, bytesRead);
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

/** The original belongs to the fetcher, which may be another user. */
async function executableCopy(path: string): Promise<string> {
  const copy = join(await mkdtemp(join(tmpdir(), "cladding-")), basename(path));
  await copyFile(path, copy);
  await chmod(copy, 0o755);
  return copy;
}
