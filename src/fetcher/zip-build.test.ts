import { randomBytes } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { readLimited } from "../base/streams.ts";
import { unzip } from "./unzip.ts";
import { readWithin, zipBuild } from "./zip-build.ts";

const files = scratch();
afterAll(() => files.remove());
const shared = join(files.dir, "shared");
const key = files.file("shared-not/key", "key");

test.each(["", "shop"])(
  "a link is kept, followed or left out by where it leads (under '%s')",
  async (topFolder) => {
    const artifact = join(shared, `made${topFolder}`);
    const tool = files.file(`shared/made${topFolder}/tool/cli.js`, "tool");
    files.file("shared/source/word", "word");
    for (const folder of ["bin", "empty"]) mkdirSync(join(artifact, folder));
    const links = {
      "bin/near": "../tool/cli.js",
      "bin/far": tool,
      "bin/top": "..",
      source: "../source",
      key,
      none: "absent",
      loop: "loop",
    };
    for (const [name, target] of Object.entries(links)) symlinkSync(target, join(artifact, name));

    await zipBuild({ artifact, shared, topFolder }, join(files.dir, "made.zip"));
    await unzip(join(files.dir, "made.zip"), join(files.dir, `opened${topFolder}`));
    const opened = join(files.dir, `opened${topFolder}`, topFolder);
    expect(readdirSync(opened).sort()).toEqual(["bin", "empty", "source", "tool"]);
    expect(["near", "far", "top"].map((name) => readlinkSync(join(opened, "bin", name)))).toEqual([
      "../tool/cli.js",
      "../tool/cli.js",
      "..",
    ]);
    expect(lstatSync(join(opened, "source")).isDirectory()).toBe(true);
    expect(readFileSync(join(opened, "source/word"), "utf8")).toBe("word");
  },
);

test("a file is read only if the opened descriptor is inside the folder", async () => {
  symlinkSync(files.file("shared/own", "own"), join(shared, "inward"));
  symlinkSync(key, join(shared, "outward"));
  expect((await readLimited(readWithin(shared, join(shared, "inward")))).toString()).toBe("own");
  expect(() => readWithin(shared, join(shared, "outward"))).toThrow("not a file of the folder");
});

test("many small files and some large ones are zipped whole, and to the same bytes each time", async () => {
  const contents = Array.from({ length: 100 }, (_, i) => randomBytes(i % 40 === 7 ? 300_000 : i % 31));
  contents.forEach((content, i) => files.file(`shared/many/${i}`, content));
  const zips = [join(files.dir, "1.zip"), join(files.dir, "2.zip")];
  for (const zip of zips) await zipBuild({ artifact: join(shared, "many"), shared }, zip);
  expect(readFileSync(zips[0]!).equals(readFileSync(zips[1]!))).toBe(true);
  await unzip(zips[0]!, join(files.dir, "many"));
  expect(contents.filter((each, i) => !each.equals(readFileSync(join(files.dir, `many/${i}`))))).toEqual([]);
  await expect(zipBuild({ artifact: join(shared, "many"), shared }, "/dev/full")).rejects.toThrow("ENOSPC");
});
