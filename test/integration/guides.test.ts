/** Runs the commands of the guide to each template, and checks the output that the guide shows. */
import { expect, onTestFinished, test } from "vitest";
import { shellQuote } from "../../src/base/shell.ts";
import { TEMPLATES } from "../../src/cli/commands/init/templates.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { checkBlock, openTerminal, readCodeBlocks } from "../support/manual.ts";

test.for([...TEMPLATES.keys()])(
  "the commands of %s.md work, and print what it shows",
  async (name, { skip }) => {
    skip(withoutPython && name.includes("python"));
    // The guides use the example tenants, which other test files expect to be unchanged.
    const tenant = `guide-${name}`;
    await cluster.tenant(tenant);
    const terminal = openTerminal(process.env);
    onTestFinished(() => terminal.close());
    await checkBlock(terminal, {
      commands: `source ${shellQuote(summary.env)}; cd ${shellQuote(files.dir)}`,
    });

    const blocks = readCodeBlocks(`docs/guides/authors/${name}.md`);
    expect(blocks.some(({ shownOutput }) => shownOutput)).toBe(true);
    // `clad dev` runs until it is interrupted, and has tests of its own.
    for (const { commands, shownOutput } of blocks.filter((block) => !block.commands.startsWith("clad dev")))
      await checkBlock(terminal, {
        commands: commands.replace(/-n team-[ab]/g, `-n ${tenant}`),
        shownOutput,
      });
    await checkBlock(terminal, { commands: `clad spec destroy -n ${tenant}` });
  },
);
