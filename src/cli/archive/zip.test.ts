import { randomBytes } from "node:crypto";
import { linkSync, mkdirSync, readFileSync, symlinkSync, truncateSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import yauzl, { type Entry } from "yauzl";
import { attempt, CLAD, scratch } from "../../../test/support/commands.ts";
import { GIB, MIB, readLimited } from "../../base/streams.ts";
import { packAll } from "../spec/archives.ts";
import { Diagnostics } from "../spec/model.ts";
import { packerFor } from "./code.ts";
import type { Connection } from "../framework/context.ts";

const said = vi.hoisted(() => [] as string[]);
vi.mock("../output/terminal.ts", () => ({ warnOnce: (text: string) => said.push(text), warn: vi.fn() }));

let folder: ReturnType<typeof scratch>;
beforeEach(() => {
  said.length = 0;
  folder = scratch();
  return () => folder.remove();
});

/** Writes files. Content that begins with `-> ` makes a symbolic link. */
function write(files: Record<string, string | Buffer>) {
  for (const [name, content] of Object.entries({ "app/index.js": "code", "app/lib/a.js": "a", ...files })) {
    const path = join(folder.dir, name);
    mkdirSync(dirname(path), { recursive: true });
    if (String(content).startsWith("-> ")) symlinkSync(String(content).slice(3), path);
    else folder.file(name, content);
  }
}

async function contentOf(archive: Buffer): Promise<Record<string, string>> {
  const zip = await yauzl.fromBufferPromise(archive);
  const content: Record<string, string> = {};
  for await (const entry of zip.eachEntry() as AsyncIterable<Entry>) {
    const isLink = entry.externalFileAttributes >>> 28 === 0o12;
    content[entry.fileName] =
      (isLink ? "-> " : "") + String(await readLimited(await zip.openReadStreamPromise(entry)));
  }
  return content;
}

async function byFlags(...inputs: string[]) {
  const { literal = "" } = await packerFor({} as Connection)(
    inputs.map((input) => `${folder.dir}/${input}`),
    "deploy",
  );
  return contentOf(Buffer.from(literal, "base64"));
}

async function bySpec(...include: string[]) {
  const uploads = [{ name: "code", source: { file: "app.yaml", lineOf: () => 1 }, include }];
  const specs = { dir: join(folder.dir, "specs"), deployment: { name: "", uid: "" }, entries: [], uploads };
  const [findings, work] = [new Diagnostics(), scratch()];
  onTestFinished(() => work.remove());
  const archives = await packAll(specs, work.dir, findings, false);
  findings.flush();
  return contentOf(readFileSync(archives.get("code")!.file));
}

const CODE = { "index.js": "code", "lib/a.js": "a" };
const KEY = `-----BEGIN ${"PRIVATE"} KEY-----`;

describe.each([
  ["flags", byFlags, "app/."],
  ["flags", byFlags, "app/{*,.*}"],
  ["a spec", bySpec, "app/."],
  ["a spec", bySpec, "app/*"],
])("with %s (%#)", (_, pack, all) => {
  test("version control and credentials are left out, and named", async () => {
    write({
      "app/.git/config": "url",
      "app/lib/.git": "gitdir",
      "app/.env": "A=1",
      "app/lib/.env.production": "A=1",
      "app/.aws/credentials": "key",
      "app/.npmrc": "//registry.example/:_authToken=abc",
      "app/lib/tls.pem": KEY,
      "app/account.json": `{ "private_key": "${KEY}" }`,
    });
    expect(await pack(all)).toEqual(CODE);
    expect(said.join("\n")).toMatch(/^Left out \(version control\): \S+app\/\.git\/, \S+lib\/\.git$/m);
    expect(said.find((line) => line.includes("(credentials)"))?.split(", ")).toHaveLength(6);
  });

  test("files like them that hold no secret are packed", async () => {
    const harmless = {
      ".env.example": "A=",
      ".env-sample": "A=",
      ".gitignore": "lib",
      "keys.py": `KEY = """\n${KEY}\n"""`,
      sign: `#!/bin/sh\ncat <<END\n${KEY}\nEND`,
      "notes.md": `A key begins with ${KEY}.`,
      "kubeconfig.js": "module.exports = {\n  token: process.env.TOKEN,\n}",
      "kubeconfig.json": '{ "users": [{ "user": { "token": "" } }] }',
      ".npmrc": "registry=https://registry.example:8443/\n//registry.example/:_authToken=${TOKEN}",
      "certifi/cacert.pem": "-----BEGIN CERTIFICATE-----",
      "node_modules/server/default.key": KEY,
    };
    write(Object.fromEntries(Object.entries(harmless).map(([name, content]) => [`app/${name}`, content])));
    expect(await pack(all)).toEqual({ ...CODE, ...harmless });
    expect(said).toEqual([]);
  });

  test("what is named is packed, and a wildcard names nothing", async () => {
    write({
      "app/.env": "1",
      "app/lib/.env": "2",
      "app/lib/.env.local": "3",
      "app/.aws/config": "4",
      "app/.cladignore": "!lib/.env\n!.env*\n!lib/\n!.aws/",
    });
    expect(await pack(all, "app/.env")).toEqual({
      ...CODE,
      ".env": "1",
      "lib/.env": "2",
      ".aws/config": "4",
    });
  });

  test.each([
    ["plain", (text: string) => text],
    ["with a byte order mark and CRLF", (text: string) => `\uFEFF${text.replaceAll("\n", "\r\n")}`],
    ["in UTF-16", (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le")],
  ])("an ignore file is read as Git reads its own, %s", async (_, save) => {
    write({
      "app/.cladignore": save("*.log\n# a remark\n/tests/\n"),
      "app/lib/.cladignore": save("!kept.log\n"),
      ...{ "app/a.log": "", "app/lib/b.log": "", "app/lib/kept.log": "k" },
      ...{ "app/tests/t.js": "", "app/lib/tests/u.js": "u" },
    });
    expect(await pack(all)).toEqual({ ...CODE, "lib/kept.log": "k", "lib/tests/u.js": "u" });
    expect(said.join()).toMatch(/Left out \(\.cladignore\): \S+a\.log, \S+b\.log, \S+tests\/$/);
  });

  test("links in node_modules stay links, and others are followed", async () => {
    const modules = {
      "node_modules/.bin/tool": "-> ../.store/tool/cli.js",
      "node_modules/.store/tool/cli.js": "cli",
      "node_modules/tool": "-> .store/tool",
      "node_modules/own": "-> ../lib",
    };
    write({
      ...Object.fromEntries(Object.entries(modules).map(([name, content]) => [`app/${name}`, content])),
      "app/lib/b.js": "-> a.js",
    });
    expect(await pack(all)).toEqual({ ...CODE, ...modules, "lib/b.js": "a" });
  });

  test("a link brings in nothing from outside, and nothing that is left out", async () => {
    write({
      ...{ "private/notes": "outside", "app/.env": "A=1", "app/.git/config": "url", "app/tls.key": KEY },
      ...{ "app/.cladignore": "local.json", "app/local.json": "{}" },
      "app/top": "-> ../private/notes",
      "app/lib/folder": "-> ../../private",
      "app/lib/settings": "-> ../.env",
      "app/lib/remote": "-> ../.git/config",
      "app/lib/certificate": "-> ../tls.key",
      "app/lib/local": "-> ../local.json",
      "app/lib/broken": "-> nowhere",
      "app/lib/loop": "-> loop",
      "app/node_modules/.bin/out": "-> ../../../private/notes",
      "app/node_modules/.bin/env": "-> ../../.env",
    });
    expect(await pack(all)).toEqual(CODE);
    expect(said.join()).toMatch(/links that lead outside\): \S+lib\/folder\/, /);
  });

  test("a link that is named is followed outside, by the same rules", async () => {
    write({
      ...{ "shared/s.js": "s", "shared/.env": "A=1" },
      ...{ "app/node_modules/shared": "-> ../../shared", "app/.cladignore": "!node_modules/shared" },
    });
    expect(await pack(all)).toEqual({ ...CODE, "node_modules/shared/s.js": "s" });
  });

  test("files that unpack to too much are refused unread", async () => {
    write({ "app/model": "" });
    truncateSync(join(folder.dir, "app/model"), 5 * GIB);
    await expect(pack(all)).rejects.toThrow(/5 GiB, over the limit of 4 GiB. The largest is \S+model/);
  });
});

test.each(
  Object.entries({
    deploy_key: KEY.replace("BEGIN", "BEGIN OPENSSH"),
    id_rsa_github: `\uFEFF${KEY.replace("BEGIN", "BEGIN RSA")}\r\n`,
    "AuthKey.p8": Buffer.from(`\uFEFF${KEY}`, "utf16le"),
    "server.key.bak": `Bag Attributes\n${KEY}`,
    "key.js": KEY,
    ".env-production": "A=1",
    ".env_local": "A=1",
    ".env~": "A=1",
    ".dev.vars": "A=1",
    kubeconfig: "users:\n- user:\n    token: abc",
    "kubeconfig.json": '{"users":[{"user":{"token":"abc"}}]}',
    "prod.kubeconfig": JSON.stringify({ users: [{ user: { "client-key-data": "abc" } }] }, null, 2),
  }),
)("%s is left out, and named", async (name, content) => {
  write({ [`app/${name}`]: content });
  expect(await byFlags("app/.")).toEqual(CODE);
  expect(said.find((line) => line.includes("(credentials)"))).toContain(name);
});

test("a flag's * matches no name with a dot in front, even one that the ignore file names", async () => {
  write({ "app/.env": "A=1", "app/.cladignore": "!.env" });
  expect(await byFlags("app/*")).toEqual(CODE);
  for (const packed of [await byFlags("app/."), await bySpec("app/*")])
    expect(packed).toEqual({ ...CODE, ".env": "A=1" });
});

test("an ignore file at the root counts, also in a folder that it lists and that is named", async () => {
  write({ ".cladignore": "app/\n*.log", "app/a.log": "" });
  expect(await bySpec("app/*")).toEqual(CODE);
});

test("a glob that matches a credential file alone packs nothing", async () => {
  write({ "app/.env": "A=1" });
  await expect(bySpec("app/.e*")).rejects.toThrow("no file to pack");
});

test("files that do not compress enough are refused without being zipped", async () => {
  const first = folder.file("app/0", randomBytes(8 * MIB));
  for (let i = 1; i < 270; i++) linkSync(first, join(folder.dir, `app/${i}`));
  await expect(byFlags("app")).rejects.toThrow("The zip would be about 2.1 GiB");
});

test("one file that is too large is refused before any connection", async () => {
  const path = folder.file("large.zip", "PK\x03\x04");
  truncateSync(path, Math.round(2.1 * GIB));
  const message = "large.zip has 2.1 GiB, over the limit of 2 GiB";
  await expect(packerFor({} as Connection)([path], "code")).rejects.toThrow(message);
  await expect(byFlags("large.zip")).rejects.toThrow(message);
  await expect(bySpec("large.zip")).rejects.toThrow(message);
  const env = { ...process.env, KUBECONFIG: join(folder.dir, "none") };
  expect((await attempt([...CLAD, "archive", "upload", "--name", path], { env })).stderr).toContain(message);
});
