/** Implements `spec apply --commitlabel`. */

import { basename, dirname } from "node:path";
import { groupBy } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { git } from "./git.ts";
import type { Specs } from "./model.ts";

/**
 * Labels each object with the checked-out commit. The label also says if the object's file is staged,
 * unstaged or untracked.
 */
export async function labelWithCommit(specs: Specs): Promise<void> {
  const head = await git(specs.dir, "rev-parse", "--verify", "HEAD").catch(() => {
    throw new UserError(
      `--commitlabel needs git, and ${specs.dir} must be in a repository with at least one commit.`,
    );
  });
  for (const [file, entries] of groupBy(specs.entries, ({ source }) => source.file)) {
    const [index = " ", tree = " "] = await git(
      dirname(file),
      "status",
      "--porcelain",
      "--ignored",
      "--",
      basename(file),
    );
    const suffix = tree !== " " ? "-unstaged" : index !== " " ? "-staged" : "";
    const commit = "?!".includes(index) ? "untracked" : head.trim().slice(0, 40) + suffix;
    for (const { object } of entries)
      object.metadata = { ...object.metadata, labels: { ...object.metadata?.labels, commit } };
  }
}
