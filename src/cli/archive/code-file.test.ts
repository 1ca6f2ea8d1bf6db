import { afterAll, beforeEach, expect, test, vi } from "vitest";
import {
  environmentWith,
  installed,
  project,
  utf16,
  type ProjectFiles,
} from "../../../test/support/projects.ts";
import type { Environment } from "../../api/kinds.ts";
import { checkArchive } from "./checks.ts";
import { filesOfCode, prepareFile, stopBundling } from "./code-file.ts";
import { expand } from "./globs.ts";
import { select } from "./zip.ts";

const warnings = vi.hoisted(() => [] as string[]);
vi.mock("../output/terminal.ts", () => ({ warnOnce: (text: string) => warnings.push(text) }));
beforeEach(() => void (warnings.length = 0));
afterAll(stopBundling);

const [NODE, PYTHON, BINARY] = (["node", "python", "binary"] as const).map((name) =>
  environmentWith({ name }),
);
const CUSTOM = environmentWith({ image: "example.com/own" });
const FISSION_NODE = environmentWith({ image: "ghcr.io/fission/node-env" });
const FISSION_PYTHON = environmentWith({ image: "ghcr.io/fission/python-env:1.35" });

type Case = [title: string, files: ProjectFiles, env: Environment | undefined];

const prepare = (files: ProjectFiles, env?: Environment) =>
  prepareFile(project(files).path(Object.keys(files)[0]!), env);

const DEPENDENCY = installed("dep", { "index.js": "" });

test.each<Case>([
  ["Node's own modules", { "a.js": '\ufeffrequire("fs");\r\nrequire("node:sqlite");' }, NODE],
  ["a file of the pod", { "a.js": 'require("/secrets/shop/db/key.json");' }, NODE],
  ["code that is not strict", { "a.cjs": "with (Math) module.exports = 010;" }, NODE],
  ["a top-level await", { "a.mjs": "export default await 1;" }, NODE],
  ["a script for an image", { "a.ts": '#!/usr/bin/env deno\nimport "./b.ts";' }, CUSTOM],
  ["a file for the binary runtime", { "a.js": 'require("dep");', ...DEPENDENCY }, BINARY],
  ["a zip file", { "a.js": "PK\x03\x04(" }, NODE],
  ["valid Python", { "a.py": "\ufeffmatch a:\r\n    case 1: import os\r\n" }, PYTHON],
  ["Python in Latin-1", { "a.py": Buffer.from("# coding: latin-1\né = 1", "latin1") }, PYTHON],
])("a file is uploaded as it is: %s", async (_, files, env) => {
  expect([await prepare(files, env), warnings]).toEqual([{}, []]);
});

test.each<Case>([
  ["TypeScript", { "a.ts": "export default 1 as number;" }, FISSION_NODE],
  ["TypeScript in capitals", { "a.TS": "export default 1 as number;" }, NODE],
  ["a package", { "a.js": 'require("dep");', ...DEPENDENCY }, CUSTOM],
  ["another file", { "a.mjs": 'import "./b.mjs";', "b.mjs": "" }, undefined],
])("a file is bundled: %s", async (_, files, env) => {
  expect(await prepare(files, env)).toMatchObject({ isBundle: true });
});

test.each<Case>([
  ["a package that is not installed", { "a.js": 'require("dep");' }, CUSTOM],
  [
    "a native addon",
    { "a.js": 'require("dep");', ...installed("dep", { "index.node": "\0" }, { main: "index.node" }) },
    CUSTOM,
  ],
  [
    "a package that reads its own files",
    { "a.js": 'require("dep");', ...installed("dep", { "index.js": 'fs.readFileSync(__dirname + "/a");' }) },
    CUSTOM,
  ],
  ["an import of Deno", { "a.ts": 'import "npm:zod";' }, CUSTOM],
])("the image may provide %s", async (_, files, env) => {
  expect(await prepare(files, env)).toEqual({});
  expect(warnings).toEqual([expect.stringContaining("only if the Environment's image has its imports")]);
});

test.each<Case>([
  ['a.js:2:4: Unexpected ";"', { "a.js": "\na =;" }, CUSTOM],
  ['a.js:1:9: Cannot find "dep"', { "a.js": 'require("dep");' }, NODE],
  ['a.ts:1:8: Cannot find "dep"', { "a.ts": 'import "dep";' }, CUSTOM],
  ['a.js:1:9: Cannot find "./b"', { "a.js": 'require("./b");' }, CUSTOM],
  ["a.py:2:11: Expected `:`", { "a.py": "\ndef main()\n    pass" }, PYTHON],
  ["a.PY:1:5:", { "a.PY": "x = = 1" }, PYTHON],
  ["a.py:1:7: Simple statements", { "a.py": 'print "hi"' }, FISSION_PYTHON],
])("a file is refused with %s", async (message, files, env) => {
  await expect(prepare(files, env)).rejects.toThrow(message);
});

test("an unknown image may have Python 2", async () => {
  expect(await prepare({ "a.py": 'print "hi"' }, CUSTOM)).toEqual({});
  expect(warnings).toEqual([expect.stringMatching(/not valid in Python 3.*a\.py:1:/s)]);
});

test.each(["a.js", "a.py"])("%s in UTF-16 is uploaded in UTF-8", async (name) => {
  expect(await prepare({ [name]: utf16('a = "é"') })).toEqual({ text: 'a = "é"' });
});

test.each(["request.rawBody", "{ const { body, rawBody } = context.request; }"])(
  "%s gets a warning unless the runtime is built in",
  async (code) => {
    await prepare({ "a.js": code }, NODE);
    await prepare({ "a.js": "const rawBody = 1; req.rawBody = rawBody;" }, FISSION_NODE);
    expect(warnings).toEqual([]);
    await prepare({ "a.js": `\n${code}` }, FISSION_NODE);
    await prepare({ "a.ts": 'import "./b";', "b.ts": `\n${code}` }, FISSION_NODE);
    const warning = expect.stringMatching(/s:2: .*"clad env update --name env --runtime node"/) as unknown;
    expect(warnings).toEqual([warning, warning]);
  },
);

test("the files to watch include imports and settings, also after a failure", async () => {
  const { path } = project({
    "src/a.ts": 'import "./b"; import "./gone";',
    "src/b.ts": "(",
    "other.ts": "",
    "../package.json": "{}",
  });
  const files = await filesOfCode(path("src/a.ts"));
  expect(files).toEqual(
    expect.arrayContaining(
      ["src/a.ts", "src/b.ts", "src", "tsconfig.json", "../package-lock.json"].map(path),
    ),
  );
  expect(files).not.toContain(path("other.ts"));
  expect(await filesOfCode(path("absent.ts"))).toEqual([path("absent.ts")]);
});

async function entriesOf(files: ProjectFiles, inputs = ["."], isSource = true) {
  const { path } = project(files);
  const matches = await expand(inputs.map((input) => `${path("")}/${input}`));
  return (await select(matches, path(""), { isSource })).entries;
}

test("only the project's own Python files are checked in an archive", async () => {
  const others = {
    "six.py": "(",
    "six-1.dist-info/RECORD": "six.py,,\r\n",
    "vendor/a.py": "(",
    "tests/a.py": "(",
  };
  await checkArchive(await entriesOf({ "main.py": "", ...others }), PYTHON);
  const broken = await entriesOf({ "lib/a.py": "\nx = = 1", ...others });
  await expect(checkArchive(broken, PYTHON)).rejects.toThrow(/^\S*lib\/a\.py:2:5: [^\n]*$/);
  expect(warnings).toEqual([]);
  await checkArchive(broken, FISSION_PYTHON);
  expect(warnings).toEqual([expect.stringContaining("lib/a.py:2:5")]);
});

test("a syntax error in an archive's own JavaScript or TypeScript gets a warning", async () => {
  const valid = {
    "page.js": "export default <b>{await 1}</b>;",
    "old.cjs": utf16("with (Math) return 010;"),
    "nest.ts": "class A { constructor(@Inject() b: B) {} c = <C>d; }",
    "types.d.ts": "export const a: number;",
    "vendor/a.js": "(",
  };
  await checkArchive(await entriesOf(valid), NODE);
  const broken = await entriesOf({ ...valid, "lib/a.js": "\nx = = 1", "b.ts": "let a: = 1" });
  await checkArchive(broken, PYTHON);
  expect(warnings).toEqual([]);
  await checkArchive(broken, NODE);
  expect(warnings[0]?.split("\n").slice(1).sort()).toEqual([
    expect.stringMatching(/\/b\.ts:1:8: Unexpected "="/),
    expect.stringMatching(/\/lib\/a\.js:2:5: Unexpected "="/),
  ]);
});

test("a source archive has the lock files, but not what a build installs", async () => {
  const kept = { "package-lock.json": "{}", "uv.lock": "", "lib/a.py": "" };
  const generated = {
    ...DEPENDENCY,
    ".venv/pyvenv.cfg": "",
    "venv/pyvenv.cfg": "",
    "lib/__pycache__/a.pyc": "",
  };
  const files = { ...kept, ...generated, ".npmrc": "fund=false", ".env": "A=1", ".git/HEAD": "" };
  const names = async (...args: Parameters<typeof entriesOf>) =>
    [...(await entriesOf(...args)).keys()].sort();
  const visible = ["lib/a.py", "package-lock.json", "package.json", "uv.lock"];
  expect(await names(files)).toEqual([".npmrc", ...visible]);
  expect(await names(files, ["*"])).toEqual(visible);

  const dependency = "node_modules/dep/index.js";
  expect(await names(files, ["."], false)).toContain(dependency);
  expect(await names(files, ["*", "node_modules"])).toContain(dependency);
  for (const rule of ["!node_modules", "!node_modules/dep"])
    expect(await names({ ...files, ".cladignore": rule })).toContain(dependency);
});

test("a spec that names TypeScript without bundle is an error, unless an image may run it", async () => {
  const file = project({ "a.ts": "export default 1;" }).path("a.ts");
  await expect(prepareFile(file, NODE, false)).rejects.toThrow('Add "bundle: true"');
  expect(await prepareFile(file, CUSTOM, false)).toEqual({});
});
