/** Runs the commands of the README and the tutorial as they are written, and checks the output that those pages show. */
import { homedir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { stopLocal } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { checkBlock, openTerminal, readCodeBlocks } from "../support/manual.ts";

/** The start of each line that this test does not run. */
const EXCEPTIONS = [
  "npm test", // It would run this test again.
  "cd shop && npm install", // It would download the packages again. The tests of the templates run it.
  "clad dev", // It runs until it is interrupted, and has tests of its own.
  "docker build", // It needs Docker and a registry.
  "helm install", // It needs a real node. The end-to-end tests install the chart.
  "npm run build && npm link", // It writes to npm's global folder.
];

const PAGES = ["README.md", "docs/tutorial.md"];
const isException = (line: string) => EXCEPTIONS.some((start) => line.startsWith(start));
const isStart = (line: string) => line.startsWith("npm start");

/** Opens two terminals for a reader with a new home directory, who shares only the cache of downloaded binaries. */
function openTerminals() {
  const home = scratch();
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(FISSION_|KUBECONFIG$|XDG_STATE_HOME$)/.test(name),
  );
  const env = {
    ...Object.fromEntries(inherited),
    HOME: home.dir,
    TMPDIR: home.dir,
    XDG_CACHE_HOME: process.env.XDG_CACHE_HOME || join(homedir(), ".cache"),
    npm_config_update_notifier: "false",
  };
  const [first, second] = [openTerminal(env), openTerminal(env)];
  onTestFinished(async () => {
    second.close();
    await stopLocal(join(home.dir, ".local/state/cladding/local"));
    first.close();
    home.remove();
  });
  return { first, second };
}

test.each(PAGES)("the commands of %s work, and print what the page shows", async (page) => {
  const { first, second } = openTerminals();
  const blocks = readCodeBlocks(page);
  expect(blocks.filter(({ shownOutput }) => shownOutput).length).toBeGreaterThan(1);

  for (const { commands, shownOutput } of blocks) {
    const lines = commands.split("\n").filter((line) => !isException(line));
    for (const line of lines.filter(isStart))
      expect((await first.run(line, "Cladding is running")).output).toContain("Cladding is running");

    await checkBlock(second, { commands: lines.filter((line) => !isStart(line)).join("\n"), shownOutput });
  }
});

test("every exception is a command that one of the pages still has", () => {
  const lines = PAGES.flatMap(readCodeBlocks).flatMap(({ commands }) => commands.split("\n"));
  expect(EXCEPTIONS.filter((start) => !lines.some((line) => line.startsWith(start)))).toEqual([]);
});
