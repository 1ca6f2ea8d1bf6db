/** Tests the commands that need a real cluster: those that use the API server's proxy or a kubelet's logs. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startConsole } from "../support/browser.ts";
import { consoleApi } from "../support/console-api.ts";
import { eventually } from "../support/eventually.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { asMember, largeFunction } from "../support/member.ts";
import { cluster, files, killContainer, ownNode, RUNTIMES } from "./fixtures.ts";

const namespace = "commands";

beforeAll(() => cluster.tenant(namespace));
afterAll(() => cluster.dropTenant(namespace));

test("a member applies specs with a large archive, calls the function, and gets its code back", async () => {
  const member = await asMember(cluster, files, namespace, "admin");
  const clad = (line: string) => member.clad(`-n ${namespace} ${line}`);
  const [code, specdir] = [largeFunction(files, "mine", 2e6), `--specdir ${join(files.dir, "specs")}`];
  await clad(`spec init ${specdir}`);
  await clad(`env create --spec ${specdir} --name node --image ${RUNTIMES.node} --poolsize 1 --period 5`);
  await clad(`fn create --spec ${specdir} --name large --env node --code ${code}`);

  await cluster.kubectl(
    `create rolebinding ${namespace} -n cladding --role cladding-uploader --user ${member.user}`,
  );
  await eventually(() => clad("archive list"));
  await clad(`spec apply --wait ${specdir}`);
  expect(await clad(`spec apply ${specdir}`)).toBe("Everything up to date.\n");
  expect(await eventually(() => clad("fn test --name large"))).toBe("mine");
  expect(await clad("fn get --name large")).toBe(readFileSync(code, "utf8"));
  expect(await cluster.clad("version")).toContain("server v");
});

test("fn test authenticates with any path and query, or says what the proxy cannot pass", async () => {
  await cluster.deploy(
    namespace,
    "path",
    "module.exports = async ({ request }) => ({ status: 200, body: request.url });",
  );
  const line = `fn test -n ${namespace} --name path --subpath`;
  const punctuation = "!\"$&'()*+,-.:;<=>@[]^_`{|}~";
  for (const subpath of ["a/b/", "ü %", `a${punctuation}`, `a?${punctuation}`, "a?", "a?b=%"]) {
    const seen = await eventually(() => cluster.clad(line, subpath));
    const decoded = decodeURIComponent(seen.replace(/%(?![\dA-F]{2})/g, "%25"));
    expect(decoded).toBe(`/${subpath.replace(/\?$/, "")}`);
  }
  expect(await cluster.clad(line, "%41%c3%bc%3f%00")).toBe("/A%C3%BC%3F%00");
  for (const subpath of ["a//b", "..%2F..%2Fother"])
    expect((await cluster.tryClad(line, subpath)).stderr).toContain("FISSION_ROUTER_INTERNAL_URL");
});

test("usage is reported for one tenant and for all, and the console has every view", async () => {
  await eventually(async () => {
    expect(await cluster.clad("tenant usage -o csv")).toMatch(new RegExp(`^${namespace},[1-9]`, "m"));
    expect(await cluster.clad(`tenant usage -n ${namespace}`)).toMatch(/path +[1-9]/);
  });

  const view = await consoleApi(await startConsole(cluster)());
  const fn = { tenant: namespace, name: "path" };
  expect(JSON.stringify(await view("tenants"))).toContain(namespace);
  expect(await view("tenant", fn)).toMatchObject({ notes: [], activity: { functions: expect.anything() } });
  expect(await view("call", { ...fn, method: "GET", path: "/a(1)" })).toMatchObject({ text: "/a%281%29" });
  for (const name of ["overview", "function", "log", "versions", "asyncCalls", "links", "audit", "upgrade"])
    await view(name, fn);
});

test("a member with the role edit calls a function from the console, and sees its charts", async () => {
  const member = await asMember(cluster, files, namespace, "edit");
  const view = await consoleApi(await startConsole(member, `-n ${namespace}`)());
  const fn = { tenant: namespace, name: "path" };
  const call = () => view("call", { ...fn, method: "POST", path: "/mine", body: "{}" });
  await expect(call()).rejects.toThrow("--role cladding-uploader");
  await cluster.kubectl(
    `create rolebinding console -n cladding --role cladding-uploader --user ${member.user}`,
  );
  expect(await eventually(call)).toMatchObject({ status: 200, text: "/mine" });
  expect(await view("function", fn)).toMatchObject({
    notes: [],
    activity: { functions: [{ name: "path" }] },
  });
  expect(await view("log", fn)).toMatchObject({ notes: [] });
  expect(await view("asyncCalls", fn)).toMatchObject({ calls: [] });
});

test.skipIf(!ownNode)(
  "fn log --follow goes on through a container's restart, and repeats nothing",
  async () => {
    const script = 'console.log("born",Date.now());require("http").createServer((_,r)=>r.end()).listen(8888)';
    await cluster.clad(
      `fn runc -n ${namespace} --name reborn --image ${RUNTIMES.node} --period 1 --command node --args`,
      `-e ${script}`,
    );
    const follower = startBackgroundCli(`fn log -n ${namespace} --name reborn -f`, { env: cluster.env });
    await follower.prints("born");
    const [pod] = await cluster.servingPods(namespace, "reborn");
    await killContainer({ namespace, name: pod!.metadata.name }, "reborn");
    await eventually(() => expect(new Set(follower.output().match(/^born \d+$/gm)).size).toBe(2));
    expect(await follower.stop()).toBe(0);
    expect(follower.output().match(/^born/gm)).toHaveLength(2);
  },
);
