/** Writes the `env` file that users source to work with the embedded cluster. */

import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { shellCommand, shellQuote } from "../base/shell.ts";
import { packaged } from "./paths.ts";
import type { Summary } from "./state.ts";

/** Writes the file, which sets KUBECONFIG and ROUTER and puts `clad` and `kubectl` on PATH. */
export async function writeShellEnv({ dir, env, kubeconfig, kubectl, router }: Summary): Promise<void> {
  const bin = join(dir, "bin");
  const launchers = { clad: [process.execPath, packaged("dist/clad.js")], kubectl: [kubectl] };
  await mkdir(bin, { recursive: true });
  for (const [name, command] of Object.entries(launchers)) {
    // If the shell has already sourced the file, the kubectl on PATH is this launcher, which must not call
    // itself.
    if (command.some((part) => dirname(part) === bin)) continue;
    await writeFile(join(bin, name), `#!/bin/sh\nexec ${shellCommand(...command)} "$@"\n`, {
      mode: 0o755,
    });
  }
  const exports = [
    `KUBECONFIG=${shellQuote(kubeconfig)}`,
    `ROUTER=${router}`,
    `PATH=${shellQuote(bin)}:"$PATH"`,
  ];
  await writeFile(env, exports.map((line) => `export ${line}\n`).join(""));
}
