import { randomUUID } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  symlinkSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { zipOf } from "../../test/support/zips.ts";
import { unzip } from "./unzip.ts";

const files = scratch();
afterAll(() => files.remove());

async function unpack(entries: Parameters<typeof zipOf>[0], into = join(files.dir, randomUUID())) {
  await unzip(files.file("links.zip", await zipOf(entries)), into);
  return into;
}

test("links to files, folders and other links are kept, in any order of entries", async () => {
  const dir = await unpack({
    "node_modules/.bin/tool": { link: "../tool/cli.js" },
    "node_modules/tool": { link: ".store/tool@1/" },
    "node_modules/.store/tool@1/cli.js": "the tool",
    beside: { link: "node_modules/tool/../note" },
    "node_modules/.store/note": "beside the tool",
    later: { link: "made/by/the/build" },
  });
  expect(realpathSync(join(dir, "node_modules/.bin/tool"))).toMatch(/\/\.store\/tool@1\/cli\.js$/);
  expect(readFileSync(join(dir, "beside"), "utf8")).toBe("beside the tool");
  expect(readlinkSync(join(dir, "later"))).toBe("made/by/the/build");
});

test.each([
  [{ python: { link: "/usr/bin/python3" } }, 'link "python" leads outside the archive, to /usr/bin/python3'],
  [{ "a/up": { link: "../.." } }, "leads outside"],
  [{ "a/top": { link: ".." }, out: { link: "a/top/.." } }, 'link "out" leads outside'],
  [{ a: { link: "b" }, b: { link: "a" } }, "loop"],
  [{ a: { link: "b" }, "a/through": "text" }, '"a" is a link, and also a file or folder'],
  [{ a: { link: "b" }, "a/under": { link: "c" } }, '"a" is a link, and also a file or folder'],
  [{ a: { link: "x".repeat(5000) } }, "does not hold a path"],
])("a zip with bad links is refused (%#)", async (entries, message) => {
  await expect(unpack(entries)).rejects.toThrow(message);
});

const pathOf = (...parts: string[]) =>
  fc.array(fc.constantFrom(...parts), { minLength: 1, maxLength: 3 }).map((path) => path.join("/"));

/** Returns the path that the kernel resolves a link to, relative to `dir`. */
const reached = (dir: string, name: string) =>
  existsSync(`${dir}/${name}`)
    ? relative(realpathSync(dir), realpathSync.native(`${dir}/${name}`))
    : undefined;

test("a zip's links stay inside its folder and keep their original targets", async () => {
  const name = fc.tuple(fc.constantFrom("", "a/", "a/b/", "x/"), fc.constantFrom("x", "y", "z"));
  const link = pathOf("..", "..", ".", "a", "b", "x", "y", "file");
  const links = fc.uniqueArray(
    fc.tuple(
      name.map((parts) => parts.join("")),
      link,
    ),
    { maxLength: 3, minLength: 1, selector: ([name]) => name },
  );
  const seen = { refused: 0, compared: 0 };
  const property = fc.asyncProperty(links, pathOf("a", "x", "y"), async (links, folder) => {
    const around = randomUUID();
    const [original, into] = [join(files.dir, around, "original"), join(files.dir, around, "1/2/3/into")];
    mkdirSync(dirname(into), { recursive: true });
    const plain = ["file", "a/b/file", `${folder}/file`];
    const entries = [
      ...links.map(([name, link]) => [name, { link }]),
      ...plain.map((name) => [name, "text"]),
    ];
    const isUnpacked = await unpack(entries as Parameters<typeof zipOf>[0], into).then(
      () => true,
      () => false,
    );
    expect(["", "1", "1/2", "1/2/3"].flatMap((dir) => readdirSync(join(files.dir, around, dir)))).toEqual([
      "1",
      "2",
      "3",
      "into",
    ]);
    for (const [name] of links) expect(reached(into, name) ?? "").not.toMatch(/^\.\./);
    if (!isUnpacked) return void seen.refused++;

    for (const name of plain) files.file(join(around, "original", name), "text");
    for (const [name, link] of links) {
      mkdirSync(dirname(join(original, name)), { recursive: true });
      symlinkSync(link, join(original, name));
    }
    for (const [name] of links.filter(([name]) => reached(original, name) !== undefined)) {
      expect(reached(into, name)).toBe(reached(original, name));
      seen.compared++;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(Math.min(seen.refused, seen.compared)).toBeGreaterThan(20);
});
