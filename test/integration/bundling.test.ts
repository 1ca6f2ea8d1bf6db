/** Tests how the CLI bundles and checks code, from the command to the function's answer. */

import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Packages } from "../../src/api/kinds.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { NODE_IMAGE } from "../support/cluster.ts";
import { attempt, CLAD, ROOT, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { project, type ProjectFiles } from "../support/projects.ts";

const namespace = "bundling";

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.clad(`env create -n ${namespace} --name built-in --poolsize 1 --runtime node`);
  await cluster.clad(`env create -n ${namespace} --name image --poolsize 1 --image ${NODE_IMAGE}`);
});

/** Writes a project that can import Cladding's own dependencies, and runs `clad` in it. */
function application(files: ProjectFiles) {
  const written = project({ node_modules: `-> ${join(ROOT, "node_modules")}`, ...files });
  const command = (line: string) => [...CLAD, ...words(`-n ${namespace} ${line}`)];
  const options = { cwd: written.path(""), env: cluster.env };
  return {
    ...written,
    clad: (line: string) => succeed(command(line), options),
    tryClad: (line: string) => attempt(command(line), options),
  };
}

const HONO_APP = {
  "src/app.ts": `import { Hono } from "hono";
    import { word } from "./word";
    export default new Hono().get("*", (c) => c.text(word));`,
  "src/word.ts": 'export const word: string = "one";',
};

const packages = async () => (await cluster.kube.list(Packages, { namespace })).items;

test("a Hono app is deployed and updated, and a mistake changes nothing", async () => {
  const { clad, tryClad, write } = application(HONO_APP);
  await clad("fn create --name api --env built-in --code src/app.ts");
  expect(await clad("fn test --name api")).toBe("one");
  write({ "src/word.ts": 'export const word = "two";' });
  await clad("fn update --name api --code src/app.ts");

  const specs = async () => (await packages()).map(({ spec }) => spec);
  const before = await specs();
  write({ "src/word.ts": "\nexport const word = ;", "plain.js": 'require("absent");' });
  for (const [line, message] of [
    ["fn update --name api --code src/app.ts", 'src/word.ts:2:21: Unexpected ";"'],
    ["fn update --name api --code plain.js", 'plain.js:1:9: Cannot find "absent". Run "npm install absent"'],
    ["pkg create --name other --env built-in --code src/app.ts", "src/word.ts:2:21"],
  ] as const)
    expect(await tryClad(line)).toMatchObject({ status: 1, stderr: expect.stringContaining(message) });
  expect(await specs()).toEqual(before);
  expect(await clad("fn test --name api")).toBe("two");
});

test("a large bundle with a named export runs in an Environment that has an image", async () => {
  const { clad, tryClad } = application({
    "app.ts": `import { z } from "zod";
      export const check = async ({ request }: any) =>
        ({ status: 200, body: String(z.string().safeParse(request.rawBody).success) });`,
  });
  const created = await tryClad("fn create --name large --env image --code app.ts --entrypoint app.check");
  expect(created).toMatchObject({ status: 0, stderr: expect.stringContaining("app.ts:3: request.rawBody") });
  expect(await clad("fn test --name large")).toBe("false");
  const pkg = (await packages()).find(({ metadata }) => metadata.name.startsWith("large-"));
  expect(pkg?.spec.deployment?.type).toBe("url");
});

test("specs are bundled and watched, and a copy with CRLF in another folder changes nothing", async () => {
  const { clad, path, write } = application(HONO_APP);
  await clad("spec init");
  await clad("pkg create --spec --name cart --env built-in --code src/app.ts");
  await clad("fn create --spec --name cart --pkg cart");
  expect(readFileSync(path("specs/package-cart.yaml"), "utf8")).toContain("bundle: true");
  await clad("spec apply --wait");
  expect(await clad("fn test --name cart")).toBe("one");

  const copy = application({ ...HONO_APP, "src/app.ts": HONO_APP["src/app.ts"].replaceAll("\n", "\r\n") });
  cpSync(path("specs"), copy.path("specs"), { recursive: true });
  expect(await clad("spec apply --specdir " + copy.path("specs"))).toBe("Everything up to date.\n");

  const watcher = startBackgroundCli(`-n ${namespace} spec apply --watch`, {
    cwd: path(""),
    env: cluster.env,
  });
  await watcher.prints("Watching for changes");
  write({ "src/word.ts": 'export { word } from "./later";' });
  await watcher.prints('Cannot find "./later"');
  write({ "src/later.ts": 'export const word = "watched";' });
  await eventually(async () => expect(await clad("fn test --name cart")).toBe("watched"));
  await watcher.stop();

  copy.write({ "src/word.ts": "(" });
  expect((await copy.tryClad("spec validate")).stderr).toMatch(
    /package-cart\.yaml:\d+: include: src\/word\.ts:1:2/,
  );
});
