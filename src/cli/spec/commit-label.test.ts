import { expect, onTestFinished, test } from "vitest";
import { scratch, succeed, words } from "../../../test/support/commands.ts";
import { Functions } from "../../api/kinds.ts";
import { labelWithCommit } from "./commit-label.ts";
import type { SpecEntry } from "./model.ts";

test("the label names the commit, and how each file differs from it", async () => {
  const folder = scratch();
  onTestFinished(() => folder.remove());
  const env = { GIT_CONFIG_GLOBAL: "/dev/null" };
  const git = (line: string) =>
    succeed(words(`git -c user.name=test -c user.email=test@example.test ${line}`), { cwd: folder.dir, env });
  const entries = ["clean", "staged", "edited", "new"].map((name): SpecEntry => ({
    kind: Functions,
    object: { spec: {} },
    source: { file: folder.file(name, "1"), lineOf: () => 1 },
  }));
  for (const line of ["init", "add clean staged edited", "commit -m first"]) await git(line);
  for (const name of ["staged", "edited"]) folder.file(name, "22");
  await git("add staged");

  await labelWithCommit({ dir: folder.dir, deployment: { name: "", uid: "" }, entries, uploads: [] });
  const head = (await git("rev-parse HEAD")).trim();
  expect(entries.map(({ object }) => object.metadata?.labels?.commit)).toEqual([
    head,
    `${head}-staged`,
    `${head}-unstaged`,
    "untracked",
  ]);
});
