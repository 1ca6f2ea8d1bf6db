/** Tests that every update command reports whether it changed the object. */

import { beforeAll, expect, test } from "vitest";
import { Functions, type Fn } from "../../src/api/kinds.ts";
import { createProgram } from "../../src/cli/program.ts";
import { functionReturning } from "../support/cluster.ts";
import { cluster, files } from "../support/fixtures.ts";

const clad = (line: string) => cluster.clad(`-n unchanged ${line} --nowait`);
const code = files.file("same.js", functionReturning("same"));

/**
 * For each update command: the command that creates its object, a flag that changes nothing, and a flag that
 * changes it.
 */
const CASES: Record<string, [create: string, same: string, other: string]> = {
  "environment update": ["env create --image node-env", "--poolsize 0", "--period 7"],
  "package update": ["pkg create --env environment-update", `--code ${code}`, "--buildcmd make"],
  "function update": [`fn create --env environment-update --code ${code}`, "--fntimeout 9", "--fntimeout 8"],
  "function update-container": ["fn run-container --image example --minscale 0", "--port 81", "--port 82"],
  "alias update": [
    "alias create --function function-update",
    `--package-digest sha256:${"a".repeat(64)}`,
    `--package-digest sha256:${"b".repeat(64)}`,
  ],
  "watch update": ["watch create", "--function f", "--function g"],
  "route update": ["route create --function f", "--url /unchanged/a", "--url /unchanged/b"],
  "timetrigger update": ["tt create --function f", "--cron @daily", "--cron @weekly"],
  "mqtrigger update": ["mqt create --function f --mqtype kafka", "--topic a", "--topic b"],
  "canary update": [
    "canary create --httptrigger r --newfunction a --oldfunction b",
    "--increment-step 5",
    "--increment-step 6",
  ],
};

beforeAll(() => cluster.tenant("unchanged"));

test("every update command has a case", () => {
  const commands = createProgram().commands.flatMap((group) =>
    group.commands.map((each) => `${group.name()} ${each.name()}`),
  );
  expect(commands.filter((name) => name.includes("update")).sort()).toEqual(Object.keys(CASES).sort());
});

test.each(Object.entries(CASES))(
  "%s says whether it changed anything",
  async (command, [create, same, other]) => {
    const name = `--name ${command.replace(" ", "-")}`;
    await clad(`${create} ${name} ${same}`);
    const update = (flags: string) => clad(`${command} ${name} ${flags}`.trim());
    for (const flags of ["", same])
      expect(await update(flags)).toMatch(/^\w+ "\S+" unchanged: there is nothing to change\n$/);
    expect(await update(other)).toMatch(/^\w+ "\S+" updated\n$/);
  },
);

test.each([{}, { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy", MaxScale: 2 } } }])(
  "an update adds no defaults to a Function from a manifest (%#)",
  async (more) => {
    const name = `declared-${Object.keys(more).length}`;
    const spec = { environment: { name: "absent" }, package: {}, ...more } as Fn["spec"];
    await cluster.kube.create(Functions, { metadata: { namespace: "unchanged", name }, spec });
    expect(await clad(`fn update --name ${name}`)).toContain("nothing to change");
  },
);
