import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../test/support/commands.ts";
import { findBrokenLinks } from "./links.ts";

const TARGET =
  "# Keys\n\n## 1. Rotate `clad`'s **keys**\n\n## Limits\n\n## Limits\n\n```sh\n# A comment\n```\n";

function brokenLinksIn(file: string, content: string): string[] {
  const files = scratch();
  onTestFinished(() => files.remove());
  files.file("docs/keys.md", TARGET);
  files.file(file, content);
  return findBrokenLinks(files.dir);
}

test.each([
  ["a file", "[a](../keys.md)"],
  ["a folder", "[a](..)"],
  ["a heading that has markup", "[a](../keys.md#1-rotate-clads-keys)"],
  ["a repeated heading", "[a](../keys.md#limits-1)"],
  ["a heading on the same page", "# Top\n\n[a](#top)"],
  ["another site", "[a](https://example.com/missing.md)"],
  ["a missing file, inside code", "`[a](missing.md)`\n\n```\n[a](missing.md)\n```"],
])("a link to %s is accepted", (_, markdown) => {
  expect(brokenLinksIn("docs/guides/page.md", markdown)).toEqual([]);
});

test.each([
  ["a missing file", "[a](keys.md)", "that file does not exist"],
  ["a missing image", "![a](../console.png)", "that file does not exist"],
  ["a missing heading, in a table", "| A |\n| - |\n| [a](../keys.md#status) |", "no such heading"],
  ["a missing heading on the same page", "- [a\n  b](#top)", "no such heading"],
  ["a comment in a code block", "[a](../keys.md#a-comment)", "no such heading"],
])("a link to %s is reported", (_, markdown, message) => {
  expect(brokenLinksIn("docs/guides/page.md", markdown)).toEqual([expect.stringContaining(message)]);
});

test.each(["src/main.ts", "charts/a/values.yaml"])("paths of the manual are checked in %s", (file) => {
  expect(brokenLinksIn(file, "See docs/keys.md#limits, docs/keys.md#status and docs/gone.md.")).toEqual([
    `${file} links to docs/keys.md#status, but that page has no such heading.`,
    `${file} links to docs/gone.md, but that file does not exist.`,
  ]);
});
