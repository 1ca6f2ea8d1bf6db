import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { packaged } from "./paths.ts";
import type { Summary } from "./state.ts";

export function shellQuote(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** Writes the file that points a shell at the cluster and puts `clad` and `kubectl` on its PATH. */
export async function writeShellEnv({ dir, env, kubeconfig, kubectl, router }: Summary): Promise<void> {
  const bin = join(dir, "bin");
  const launchers = { clad: [process.execPath, packaged("dist/clad.js")], kubectl: [kubectl] };
  await mkdir(bin, { recursive: true });
  for (const [name, command] of Object.entries(launchers)) {
    // In a shell that has sourced this file before, the kubectl that we found on PATH is this very launcher.
    if (command.some((part) => dirname(part) === bin)) continue;
    await writeFile(join(bin, name), `#!/bin/sh\nexec ${command.map(shellQuote).join(" ")} "$@"\n`, {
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
