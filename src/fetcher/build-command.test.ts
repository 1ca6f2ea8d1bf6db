import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { afterAll, expect, test } from "vitest";
import { attempt, scratch } from "../../test/support/commands.ts";
import { prepareBuildCommand } from "./build-command.ts";

const files = scratch();
afterAll(() => files.remove());

/** Runs a command as a builder does, in a source whose `build.sh` has no executable bit. */
async function build(command: string, script = "") {
  const source = dirname(files.file(`${randomUUID()}/build.sh`, script, 0o644));
  const result = `${source}-made`;
  const env = { PATH: process.env.PATH, SRC_PKG: source, DEPLOY_PKG: result };
  const words = (await prepareBuildCommand(command, source)).split(" ");
  return { ...(await attempt(words, { cwd: source, env })), result };
}

test("if a shell command creates nothing at $DEPLOY_PKG, the source folder is the output", async () => {
  const { status, stdout, result } = await build("touch 'a b' && cd / && exec true");
  expect([status, readdirSync(result).sort()]).toEqual([0, ["a b", "build.sh"]]);
  expect(stdout).toContain("the source folder is the result");
});

test.each([
  ["sh build.sh", 0],
  ["true && exit 3", 3],
  ["set -e; false; true", 1],
])("%s produces no output", async (command, wanted) => {
  const { status, stdout, result } = await build(command);
  expect([status, stdout, existsSync(result)]).toEqual([wanted, "", false]);
});

test.each(['./build.sh "prod"', "true && A=1 ./build.sh prod; true"])(
  "%s runs a script with no executable bit, from Unix or Windows",
  async (command) => {
    const script = '#!/bin/sh\necho "$1" > "$DEPLOY_PKG"\n';
    for (const saved of [script, `\uFEFF${script.replaceAll("\n", "\r\n")}`]) {
      const { status, stdout, stderr, result } = await build(command, saved);
      expect([status, stdout + stderr, readFileSync(result, "utf8")]).toEqual([0, "", "prod\n"]);
    }
  },
);
