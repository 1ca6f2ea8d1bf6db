import { readFileSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { fromBuffer, type Entry } from "yauzl";
import { scratch } from "../../../test/support/commands.ts";
import { packAll } from "./archives.ts";
import { Diagnostics, type UploadSpec } from "./model.ts";

const FILES = ["app/index.js", "app/index.test.js", "app/lib/a.js", "app/lib/a.test.js", "app/cache/x"];

async function packed(
  upload: Pick<UploadSpec, "include" | "exclude" | "bundle">,
  { order = FILES, time = 1e9 } = {},
) {
  const folder = scratch();
  onTestFinished(() => folder.remove());
  for (const name of order) utimesSync(folder.file(name, name), time, time);
  const uploads = [{ name: "code", source: { file: "app.yaml", lineOf: () => 1 }, ...upload }];
  const specs = { dir: join(folder.dir, "specs"), deployment: { name: "", uid: "" }, entries: [], uploads };
  const findings = new Diagnostics();
  const archives = await packAll(specs, folder.dir, findings, false);
  findings.flush();
  return readFileSync(archives.get("code")!.file);
}

function namesIn(zip: Buffer): Promise<string[]> {
  const names: string[] = [];
  return new Promise((resolve, reject) =>
    fromBuffer(zip, (error, file) => {
      if (error) return reject(error);
      file.on("entry", ({ fileName }: Entry) => names.push(fileName)).on("end", () => resolve(names.sort()));
    }),
  );
}

test.each([
  [["app/*"], ["*.test.js", "cache/"], ["index.js", "lib/a.js"]],
  [["app/."], ["*.test.js", "./app/cache"], ["index.js", "lib/a.js"]],
  [["app/lib", "app/index.js"], undefined, ["index.js", "lib/a.js", "lib/a.test.js"]],
])("%j without %j is %j", async (include, exclude, names) => {
  expect(await namesIn(await packed({ include, exclude }))).toEqual(names);
});

test.each(["app/*", "app/**", "app/**/*"])(
  "%s is the folder's content, hidden files included",
  async (pattern) => {
    const order = ["app/.npmrc", "app/.git/HEAD", "app/index.js", "app/lib/index.js"];
    expect(await namesIn(await packed({ include: [pattern] }, { order }))).toEqual([
      ".npmrc",
      "index.js",
      "lib/index.js",
    ]);
  },
);

test("one file is used as it is", async () => {
  expect(String(await packed({ include: ["app/*.js"], exclude: ["*.test.js"] }))).toBe("app/index.js");
});

test("another checkout gives the same bytes", async () => {
  const upload = { include: ["app/*"] };
  expect(await packed(upload, { order: FILES.toReversed(), time: 2e9 })).toEqual(await packed(upload));
});

test("an archive with no files is an error", async () => {
  await expect(packed({ include: ["absent/*"] })).rejects.toThrow(
    /app.yaml:1: include\[0\]: Nothing in .* matches absent/,
  );
});

test.each([[["app/*.js"]], [["app/lib"]], [["app/index.js", "app/lib/a.js"]]])(
  "a bundle of %j is an error, because it needs one entry file",
  async (include) => {
    await expect(packed({ include, bundle: true })).rejects.toThrow(/app.yaml:1: include: .*exactly one/);
  },
);
