/** Tests `clad dev` as a tenant's member, who reaches the cluster with a kubeconfig of their own. */

import { once } from "node:events";
import { renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { HttpTriggers } from "../../src/api/kinds.ts";
import { httpClient } from "../../src/base/http-client.ts";
import { Namespaces } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { attempt, CLAD, ROOT, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { request, underLoad } from "../support/load.ts";
import { asMember } from "../support/member.ts";

const namespace = "dev";
let member: Awaited<ReturnType<typeof asMember>>;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2, runtime: { name: "node" } });
  member = await asMember(cluster, files, namespace, "admin");
});
afterAll(() => cluster.dropTenant(namespace));

/** Creates a project whose path has a space. `save` replaces a file by a rename, as editors do. */
function project(name: string) {
  const cwd = join(files.dir, `my ${name}`);
  files.file(`my ${name}/package.json`, "{}");
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"));
  const save = (path: string, text: string) =>
    renameSync(files.file(`my ${name}/${path}~`, text), join(cwd, path));
  return {
    cwd,
    save,
    dev: (line: string) => startBackgroundCli(`dev -n ${namespace} ${line}`, { cwd, env: member.env }),
  };
}

const hono = (expression: string, first = "") => `${first}
import { Hono } from "hono";
export default new Hono().all("/", (c) => (console.log("was called"), c.text(${expression} as string)));
`;

async function localUrlIn(dev: ReturnType<typeof startBackgroundCli>): Promise<string> {
  await dev.prints("while clad dev runs");
  return /(http:\S+)\/ +any method/.exec(dev.output())![1]!;
}

test("a function is created, follows every save, and keeps serving through errors", async () => {
  const { save, dev: start } = project("function");
  save("src/app.ts", hono('"first"'));
  const dev = start("--name api --env node --code src/app.ts --prefix /dev/api");
  await dev.prints("Ready in");
  expect(dev.output()).toMatch(/^Deploying to namespace dev of context \S+ \(https:\/\/127\.0\.0\.1:\d+\)/);
  expect(dev.output()).toContain(`${cluster.access.router}/dev/api`);

  const load = await underLoad(
    cluster.access.router!,
    "/dev/api",
    async () => {
      await dev.prints("] was called");
      save("src/app.ts", hono("version", 'import { version } from "./lib/version";'));
      await dev.prints('src/app.ts:1:25: Cannot find "./lib/version"');
      save("src/lib/version.ts", 'export const version = "second";');
      await cluster.waitForResponse("/dev/api", "second");
      save("src/lib/version.ts", 'export const version = "never"; throw new Error("cannot start");');
      await dev.prints("The code does not load");
      for (const version of ["a", "b", "last"])
        save("src/lib/version.ts", `export const version = "${version}";`);
      await cluster.waitForResponse("/dev/api", "last");
    },
    1,
  );
  expect(load.failures).toEqual([]);
  expect(load.bodies).not.toContain("never");
  expect(await dev.stop()).toBe(0);
  expect(dev.output()).toContain('Function "api" stays deployed');
  expect((await cluster.call("/dev/api")).text).toBe("last");

  const again = start("--name api --code src/app.ts --prefix /dev/api --method GET,POST");
  await again.prints("Ready in");
  expect((await cluster.call("/dev/api", { method: "POST" })).text).toBe("last");
  expect((await cluster.kube.list(HttpTriggers, { namespace })).items).toHaveLength(1);
});

test("a function without a route gets a local URL, which streams and refuses other web pages", async () => {
  const { save, dev: start } = project("routeless");
  save(
    "app.js",
    `export default { async fetch(request) {
      if (request.method === "GET")
        return new Response(new ReadableStream({ start: (stream) => stream.enqueue(Buffer.from("early")) }));
      const body = Buffer.from(await request.arrayBuffer()).toString("hex");
      const headers = [["set-cookie", "a=1"], ["set-cookie", "b=2"]];
      return Response.json({ url: request.url, body }, { status: 201, headers });
    } };`,
  );
  const url = await localUrlIn(start("--name routeless --env node --code app.js"));

  const echoed = await request(url, "/../a%20b?c=d", { method: "PUT", body: Buffer.of(0, 255) });
  expect(echoed).toMatchObject({ status: 201, headers: { "set-cookie": ["a=1", "b=2"] } });
  expect(JSON.parse(echoed.text)).toEqual({ url: `${url}/a%20b?c=d`, body: "00ff" });
  const { body } = await httpClient(url)({ target: "/" });
  expect(String(await once(body, "data"))).toBe("early");
  body.destroy();
  for (const headers of [{ host: "other.test" }, { origin: "https://other.test" }] as Record<
    string,
    string
  >[])
    expect((await request(url, "/", { method: "PUT", headers })).status).toBe(403);
});

test("specs are applied on every save, and recover without one when a missing Secret appears", async () => {
  const { cwd, save, dev: start } = project("specs");
  save("app.ts", hono('"first"'));
  for (const line of [
    "spec init",
    "fn create --spec --name shop --env node --code app.ts --secret key --prefix /dev/shop",
  ])
    await succeed([...CLAD, ...words(line)], { cwd });
  const dev = start("");
  await dev.prints('Secret "key" does not exist');
  await member.kubectl(`create secret generic key -n ${namespace}`);
  await dev.prints("Ready in");
  expect(dev.output()).toContain(`${cluster.access.router}/dev/shop`);
  save("app.ts", "export default {");
  await dev.prints("app.ts:1:");
  expect((await cluster.call("/dev/shop")).text).toBe("first");
  save("app.ts", hono('"second"'));
  await cluster.waitForResponse("/dev/shop", "second");
  await eventually(() => expect(dev.output()).toMatch(/^shop \| \[\S+\] was called$/m));
  expect(await dev.stop()).toBe(0);
  expect(dev.output()).toContain("clad spec destroy -n dev");
});

test("a source is built again when a file appears, with the build's output", async () => {
  const { save, dev: start } = project("source");
  const scripts = { build: "echo the build sees $(ls)" };
  save("app/package.json", JSON.stringify({ scripts }));
  save("app/index.js", 'module.exports = async () => ({ status: 200, body: "built" });');
  const dev = start("--name built --env node --src app/* --entrypoint index");
  expect((await request(await localUrlIn(dev), "/")).text).toBe("built");
  save("app/added.js", "");
  await dev.prints("the build sees added.js");
});

test("no tenant is created with an administrator's kubeconfig that is not the embedded cluster's own", async () => {
  const { cwd, save } = project("stranger");
  save("app.ts", hono('"first"'));
  const KUBECONFIG = files.file("admin.json", await cluster.kubectl("config view --raw --flatten -o json"));
  const line = "dev -n dev-unknown --name api --env node --code app.ts";
  const { status, stderr } = await attempt([...CLAD, ...words(line)], { cwd, env: { KUBECONFIG } });
  expect([status, stderr]).toEqual([1, expect.stringContaining("dev-unknown is not a tenant")]);
  expect(await cluster.kube.get(Namespaces, clusterRef("dev-unknown"))).toBeUndefined();
});

test.each([
  ["", "no spec directory"],
  ["--code app.ts", "--name"],
  ["--name api", "--code, --src or --deploy"],
  ["--name Api --code app.ts", "not a valid name"],
  ["--name api --code app.ts --specdir specs", "Leave one of them out"],
  ["--name new --code app.ts", "--env node"],
  ["--name new --code app.ts --env python", "clad env create -n dev --name python --runtime python"],
])("clad dev %s ends with an error that no save can fix", async (flags, message) => {
  const command = [...CLAD, ...words(`dev -n ${namespace} ${flags}`)];
  const { status, stderr } = await attempt(command, { cwd: files.dir, env: member.env });
  expect([status, stderr]).toEqual([1, expect.stringContaining(message)]);
});
