import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { CLAD, succeed } from "../support/commands.ts";
import { cluster, files } from "../support/fixtures.ts";

files.file("clad", `#!/bin/sh\nexec ${CLAD.map((word) => `'${word}'`).join(" ")} "$@"\n`, 0o755);
const env = { ...cluster.env, PATH: `${files.dir}:${process.env.PATH}`, HOME: files.dir };
const lacks = (shell: string) => spawnSync(shell, ["--version"]).status !== 0;

/** Scripts that call the completion function as each shell does, and print the candidates. */
const SHELLS = {
  bash: (line: string) => {
    const words = line
      .replace("=", " = ")
      .split(" ")
      .map((word) => `'${word}'`);
    return `source <(clad completion bash); COMP_WORDS=(${words.join(" ")}); COMP_CWORD=${words.length - 1}; _clad; printf '%s\\n' "\${COMPREPLY[@]}"`;
  },
  zsh: (line: string) => {
    const words = line.split(" ").map((word) => `'${word}'`);
    const stubs = "compdef() {}; _files() {}; _describe() { print -l -- ${${(P)2}%%:*} }";
    return `${stubs}; source <(clad completion zsh); words=(${words.join(" ")}); CURRENT=${words.length}; _clad`;
  },
  fish: (line: string) => `clad completion fish | source; complete -C '${line}' | cut -f1`,
};

async function candidates(shell: keyof typeof SHELLS, line: string): Promise<string[]> {
  return (await succeed([shell, "-c", SHELLS[shell](line)], { env })).split("\n").filter(Boolean).sort();
}

test.each([
  ["clad s", ["secret", "serve", "spec", "store", "support"]],
  ["clad -n team-a fn up", ["update", "update-container"]],
  ["clad spec apply --wa", ["--wait", "--watch"]],
  ["clad route list -o ", ["json", "wide", "yaml"]],
  ["clad fn create --executortype=n", ["newdeploy"]],
  ["clad completion ", ["bash", "fish", "zsh"]],
  ["clad fn test -n team-a --name he", ["hello"]],
  ["clad fn list -n team-", ["team-a", "team-b"]],
  ["clad fn create -n team-a --name ", []],
])("bash completes %j", async (line, expected) => {
  expect(await candidates("bash", line)).toEqual(expected);
});

test.for(["zsh", "fish"] as const)("%s completes commands, and names after =", async (shell, { skip }) => {
  skip(lacks(shell), `${shell} is not installed`);
  expect(await candidates(shell, "clad pkg get")).toEqual(["getdeploy", "getsrc"]);
  expect(await candidates(shell, "clad fn log -n team-a --name=he")).toEqual(["--name=hello"]);
});
