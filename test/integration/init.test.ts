/** Tests the files that `clad init` writes, with no cluster. */
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { TEMPLATES } from "../../src/cli/commands/init/templates.ts";
import { attempt, CLAD, ROOT, scratch, words } from "../support/commands.ts";

function workspace() {
  const files = scratch();
  onTestFinished(() => files.remove());
  const options = { cwd: files.dir, env: { KUBECONFIG: join(files.dir, "none") } };
  return {
    dir: files.dir,
    file: (path: string, content: string) => files.file(path, content),
    clad: (line: string, ...more: string[]) => attempt([...CLAD, ...words(line, more)], options),
    read: (path: string) => readFileSync(join(files.dir, path), "utf8"),
    list: () => readdirSync(files.dir, { recursive: true }),
  };
}

const metadataIn = (text: string) =>
  parseAllDocuments(text).flatMap((document) => (document.toJS() as { metadata?: object }).metadata ?? []);

test("a missing or unknown template lists every folder of templates/", async () => {
  const { clad, list } = workspace();
  expect([...TEMPLATES.keys()].sort()).toEqual(readdirSync(join(ROOT, "templates")).sort());
  for (const flags of ["", "--template ../examples"]) {
    const { status, stderr } = await clad(`init shop ${flags}`);
    expect(status).toBe(1);
    for (const name of TEMPLATES.keys()) expect(stderr).toContain(name);
    expect(stderr).toContain('run "clad init shop --template typescript-api"');
  }
  expect(list()).toEqual([]);
});

test("each project has its own names and uid, and a namespace only with -n", async () => {
  const { clad, read } = workspace();
  const { stdout } = await clad("init --template webhook", "Ada's Shop");
  expect(stdout).toContain(`cd 'Ada'\\''s Shop'\n  npm install\n  clad dev\n`);
  expect(metadataIn(read("Ada's Shop/specs/app.yaml"))).toEqual(Array(4).fill({ name: "ada-s-shop" }));
  expect(read("Ada's Shop/.gitignore")).toContain("node_modules");

  // YAML would read these two as a number and a boolean if they had no quotes.
  expect((await clad("init other --template webhook --name 2024 -n true")).stdout).toContain("dev -n true");
  expect(metadataIn(read("other/specs/app.yaml"))).toEqual(
    Array(4).fill({ name: "2024", namespace: "true" }),
  );

  const uidOf = (dir: string) =>
    (parse(read(`${dir}/specs/fission-deployment-config.yaml`)) as { uid: string }).uid;
  expect(uidOf("other")).not.toBe(uidOf("Ada's Shop"));
});

test("without a directory, the project goes beside the files of the current one", async () => {
  const { clad, file, read } = workspace();
  file("README.md", "mine");
  expect((await clad("init --template python-api")).stdout).not.toContain("  cd ");
  expect(read("main.py")).toContain("FastAPI");
  expect(read("README.md")).toBe("mine");
});

test.each([
  ["shop/tsconfig.json", "already has tsconfig.json"],
  ["shop/specs/other.yaml", "already has specs"],
  ["shop/src", "a file is in the way"],
  ["shop", "a file is in the way"],
])("nothing is written if %s exists", async (path, message) => {
  const { clad, file, list, read } = workspace();
  file(path, "mine");
  const before = list();
  expect(await clad("init shop --template typescript-api")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(message),
  });
  expect(list()).toEqual(before);
  expect(read(path)).toBe("mine");
});

test("nothing is written through a symbolic link to a missing file", async () => {
  const { clad, dir, list } = workspace();
  mkdirSync(join(dir, "shop"));
  symlinkSync("../elsewhere", join(dir, "shop/package.json"));
  expect((await clad("init shop --template webhook")).stderr).toContain("already has package.json");
  expect(list()).toEqual(["shop", "shop/package.json"]);
});

test("an invalid name or namespace is rejected before anything is written", async () => {
  const { clad, list } = workspace();
  for (const flag of ["--name", "-n"])
    expect((await clad(`init shop --template webhook ${flag}`, 'a"b')).stderr).toContain("is not a valid");
  expect(list()).toEqual([]);
});
