/** Tests the built-in Node.js builder with the real npm, and a registry on loopback. */

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { scratch, succeed } from "../support/commands.ts";
import { startProjectBuilder } from "../support/project-builder.ts";

const files = scratch();
afterAll(() => files.remove());

const json = JSON.stringify;
const read = (dir: string, path: string) => readFileSync(join(dir, path), "utf8");

/** Returns a package whose index.js contains `text`. */
async function tarball(manifest: object, text: string): Promise<Buffer> {
  const dir = join(files.dir, randomUUID());
  files.file(join(dir.slice(files.dir.length), "package/package.json"), json(manifest));
  files.file(join(dir.slice(files.dir.length), "package/index.js"), text);
  await succeed(["tar", "czf", "package.tgz", "package"], { cwd: dir });
  return readFileSync(join(dir, "package.tgz"));
}

/** Starts a builder, and a registry that has the packages `word` and `compile`. */
async function start(env = {}) {
  const [versions, tarballs] = [{} as Record<string, object>, new Map<string, Buffer>()];
  const requests: string[] = [];
  const registry = createServer(({ url = "" }, response) => {
    requests.push(url);
    const name = url.slice(1);
    response.end(tarballs.get(url) ?? json({ name, versions: versions[name] }));
  }).listen(0, "127.0.0.1");
  await once(registry, "listening");
  onTestFinished(() => void registry.close());
  const origin = `http://127.0.0.1:${(registry.address() as AddressInfo).port}`;
  const publish = async (name: string, version: string, text = version, fields = {}) => {
    const [manifest, path] = [{ name, version, ...fields }, `/${name}-${version}.tgz`];
    tarballs.set(path, await tarball(manifest, text));
    versions[name] = { ...versions[name], [version]: { ...manifest, dist: { tarball: origin + path } } };
  };
  await publish("word", "1.0.0");
  const compiler = `#!/usr/bin/env node\nrequire("fs").cpSync("src", "dist", { recursive: true })`;
  await publish("compile", "1.0.0", compiler, { bin: { compile: "index.js" } });
  const build = await startProjectBuilder(files, "node", { npm_config_registry: origin, ...env });
  return { build, publish, requests };
}

const PLAIN = { "package.json": json({ dependencies: { word: "^1" } }) };
const wordIn = ({ dir }: { dir: string }) => read(dir, "node_modules/word/index.js");

test("the build script has the dev dependencies, the result does not, and a rebuild gets none of its changes", async () => {
  const { build, requests } = await start({ NODE_ENV: "production" });
  const manifest = json({
    scripts: { build: "compile && echo changed >> node_modules/word/index.js" },
    dependencies: { word: "^1" },
    devDependencies: { compile: "^1" },
  });
  for (const [text, isReused] of [["one", false] as const, ["two", true] as const]) {
    requests.length = 0;
    const built = await build({ "package.json": `\uFEFF${manifest}\r\n`, "src/index.js": text });
    expect(built, built.log).toMatchObject({ ok: true, isReused });
    expect([read(built.dir, "dist/index.js"), wordIn(built)]).toEqual([text, "1.0.0changed\n"]);
    expect(existsSync(join(built.dir, "node_modules/compile"))).toBe(false);
    expect(requests.length === 0).toBe(isReused);
  }
});

test("a version range is resolved again in a fresh build, but a lock file is always honoured", async () => {
  const { build, publish } = await start();
  const lock = read((await build(PLAIN)).dir, "package-lock.json");
  await publish("word", "1.1.0");
  expect(wordIn(await build(PLAIN))).toBe("1.0.0");
  expect(wordIn(await build(PLAIN, { fresh: true }))).toBe("1.1.0");
  expect(wordIn(await build(PLAIN))).toBe("1.1.0");
  for (const name of ["package-lock.json", "npm-shrinkwrap.json"])
    expect(wordIn(await build({ ...PLAIN, [name]: lock, "node_modules/word/index.js": "" }))).toBe("1.0.0");

  const outdated = await build({
    "package.json": json({ dependencies: { word: "^1.1" } }),
    "package-lock.json": lock,
  });
  expect(outdated.ok).toBe(false);
  expect(outdated.log).toMatch(
    /word@1.1.0\npackage-lock.json does not match package.json. Run "npm install".*\n$/,
  );
});

test("install scripts run in every build, with that build's source, and dependencies' scripts come first", async () => {
  const { build, publish } = await start();
  const scripts = { postinstall: 'cat "$INIT_CWD/schema" >> generated' };
  await publish("client", "1.0.0", "", { scripts, hasInstallScript: true });
  const manifest = json({
    dependencies: { client: "1" },
    scripts: { postinstall: "cp node_modules/client/generated copy", prepare: "echo prepared >> copy" },
  });
  for (const [schema, isReused] of [["a", false] as const, ["b", true] as const]) {
    const built = await build({ "package.json": manifest, schema });
    expect(built, built.log).toMatchObject({ ok: true, isReused });
    expect(read(built.dir, "copy")).toBe(`${schema}prepared\n`);
  }
  const ignoring = await build({ "package.json": manifest, ".npmrc": "ignore-scripts=true\r\n" });
  expect([ignoring.ok, ignoring.isReused, existsSync(join(ignoring.dir, "copy"))]).toEqual([
    true,
    false,
    false,
  ]);
});

test("a workspace's code is never cached, and a change to its dependencies installs again", async () => {
  const { build } = await start();
  const project = (text: string, dependencies = {}) => ({
    "package.json": json({ workspaces: ["libs/*"] }),
    "libs/own/package.json": json({ name: "own", scripts: { prepare: "cp src.js index.js" }, dependencies }),
    "libs/own/src.js": text,
  });
  await build(project("a"));
  const second = await build(project("b"));
  expect([second.isReused, read(second.dir, "node_modules/own/index.js")]).toEqual([true, "b"]);
  expect(wordIn(await build(project("b", { word: "1" })))).toBe("1.0.0");
});

test("a changed local tarball, or a folder that npm copies, is installed again", async () => {
  const { build } = await start();
  const word = { name: "word", version: "1.0.0" };
  for (const text of ["a", "b"]) {
    const built = await Promise.all([
      build({
        "package.json": json({ dependencies: { word: "file:my vendor/word.tgz" } }),
        "my vendor/word.tgz": await tarball(word, text),
      }),
      build({
        "package.json": json({ dependencies: { word: "file:word" } }),
        ".npmrc": "install-links=true",
        "word/package.json": json(word),
        "word/index.js": text,
      }),
    ]);
    expect(built.map(wordIn)).toEqual([text, text]);
  }
});

test("the result has no .npmrc, and neither it nor the log has a registry's token", async () => {
  const { build } = await start({ NPM_REGISTRY: "127.0.0.1", NPM_TOKEN: "secret-of-the-builder" });
  const npmrc = "//127.0.0.1/:_authToken=secret-of-the-project";
  const { ok, dir, log } = await build({ ...PLAIN, ".npmrc": npmrc, "libs/own/.npmrc": npmrc });
  const paths = readdirSync(dir, { recursive: true, encoding: "utf8" });
  const texts = paths.filter((path) => statSync(join(dir, path)).isFile()).map((path) => read(dir, path));
  expect([ok, wordIn({ dir })]).toEqual([true, "1.0.0"]);
  expect([log, ...texts].join()).not.toContain("secret-of");
});

test("a project that cannot be built as its author expects is refused with the fix", async () => {
  const { build } = await start();
  for (const [code, message] of [
    [{ ...PLAIN, "bun.lock": "" }, /cannot read bun.lock.*--package-lock-only/],
    [{ "package.json": "{,}" }, /package.json is not valid JSON/],
    [{ "package.json": "" }, /package.json is not valid JSON/],
    [{ "package.json": Buffer.from("\uFEFF{}", "utf16le") }, /package.json is saved as UTF-16/],
    [{ ...PLAIN, "package-lock.json": "<<<<<<< HEAD" }, /package-lock.json is not valid JSON/],
    [{ "package.json": json({ dependencies: { a: "file:../a" } }) }, /"file:..\/a", which is not in the/],
    [{ "package.json": json({ scripts: { build: "echo no way; false" } }) }, /no way\n.*status 1/s],
  ] as const)
    expect(await build(code)).toMatchObject({ ok: false, log: expect.stringMatching(message) });
});

test("in place of Fission's builder, the build script is not run and nothing is reused", async () => {
  const { build } = await start({ CLADDING_RUNTIME: undefined });
  const code = { "package.json": json({ scripts: { build: "false" } }), "yarn.lock": "" };
  expect(await build(code)).toMatchObject({ ok: true, isReused: false });
});
