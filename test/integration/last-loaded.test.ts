/**
 * Tests that code is loaded when it is deployed, and that the code that last loaded serves until newer code
 * does.
 */
import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { packageNameOf } from "../../src/api/defaults.ts";
import { Functions, Packages } from "../../src/api/kinds.ts";
import { Annotation } from "../../src/api/names.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import { Pods, Secrets } from "../../src/kube/kinds.ts";
import { refOf } from "../../src/kube/objects.ts";
import { listReferences } from "../../src/storage/references.ts";
import { functionReturning, type TestCluster } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";
import { asMember, largeFunction } from "../support/member.ts";

const { kube } = cluster;
const namespace = "loading";
const ref = (name: string) => ({ namespace, name });
const BROKEN = "module.exports = (";
/** The CLI would refuse a syntax error in the file itself, so this file has one that appears when it loads. */
const broken = files.file("broken.js", `eval(${JSON.stringify(BROKEN)});`);
const file = (answer: string) => files.file(`${answer}.js`, functionReturning(answer));
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });
const idle = (name: string) =>
  eventually(async () => expect(await cluster.pods(namespace, `functionName=${name}`)).toEqual([]));
const EXECUTORS = [
  ["poolmgr", ""],
  ["newdeploy", "--executortype newdeploy --minscale 0"],
] as const;

/** The returned `code` blocks at the top of its module until the test releases it. */
async function closedGate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  const server = createServer((socket) => void opened.then(() => socket.on("error", open).end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    open();
    server.close();
  });
  const wait = `net.connect(${(server.address() as AddressInfo).port}, "127.0.0.1").resume()`;
  const code = `require("child_process").execFileSync(process.execPath, ["-e", ${JSON.stringify(wait)}]);`;
  return { code, open };
}

let member: TestCluster;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2 });
  member = await asMember(cluster, files, namespace, "admin");
});

describe.each(EXECUTORS)("with %s", (executor, flags) => {
  const create = (name: string) =>
    `fn create -n ${namespace} --name ${name} --env node --url /${namespace}/${name} --idletimeout 2 ${flags} --code`;
  const update = (name: string) => `fn update -n ${namespace} --name ${name}`;

  test("a member who creates a function that does not load is told why, and so is doctor", async () => {
    const name = `new-${executor}`;
    const { status, stderr } = await member.tryClad(create(name), broken);
    expect([status, stderr]).toEqual([
      1,
      expect.stringMatching(/does not load: .*(SyntaxError|Unexpected)/s),
    ]);
    await cluster.waitForReason(Functions, ref(name), "LoadFailed");
    expect(await member.tryClad(`doctor -n ${namespace} ${name}`)).toMatchObject({ status: 1 });

    await member.clad(`${update(name)} --code`, file("mended"));
    expect(await cluster.waitForReason(Functions, ref(name), "Available")).toBe(
      "The function can be called.",
    );
    expect(await member.clad(`${update(name)} --code`, file("mended"))).not.toContain("updated");
    expect(await member.clad(update(name))).toContain("unchanged");
    const copy = () => kube.get(Packages, ref(`last-loaded-${name}`));
    expect(await copy()).toBeUndefined();
    await member.clad(`${update(name)} --versioning off`);
    await eventually(async () => expect(await copy()).toBeDefined());
    await member.clad(`fn delete -n ${namespace} --name ${name}`);
    await eventually(async () => expect(await copy()).toBeUndefined());
  });

  test.each(["auto", "off"])(
    "with versioning %s, the last code that loaded serves from a cold start, after a restart too, and then nothing is written",
    async (mode) => {
      const name = `kept-${executor}-${mode}`;
      const path = `/${namespace}/${name}`;
      await member.clad(create(name), largeFunction(files, executor, 300_000), "--versioning", mode);
      const archives = () => listReferences(kube, namespace, AbortSignal.timeout(30_000));
      const before = new Set((await archives()).map((archive) => archive.name));
      await idle(name);

      const { status, stderr } = await member.tryClad(`${update(name)} --entrypoint other --code`, broken);
      expect([status, stderr]).toEqual([1, expect.stringContaining("previous version goes on serving")]);
      expect(new Set((await archives()).map((archive) => archive.name))).toEqual(before);
      await idle(name);
      expect(await cluster.call(path)).toMatchObject({ status: 200, text: executor });
      await idle(name);
      await cluster.restart(["executor"]);
      expect(await cluster.call(path)).toMatchObject({ status: 200, text: executor });
      await cluster.waitForReason(Functions, ref(name), "LoadFailed");

      await idle(name);
      const versions = () =>
        cluster.kubectl(
          `get functions,functionversions,packages,deployments -n ${namespace} -o`,
          "jsonpath={..resourceVersion}",
        );
      await eventually(async () => {
        const settled = await versions();
        await sleepOrAbort(4000);
        expect(await versions()).toBe(settled);
      });
      await member.clad(`${update(name)} --entrypoint= --code`, file("newer"));
      expect((await cluster.call(path)).text).toBe("newer");
    },
  );

  test("the last code that loaded serves while new code hangs, with a full budget too", async () => {
    const [tenant, name] = [`hanging-${executor}`, "f"];
    await cluster.tenant(tenant, {}, { budget: { functionPods: 1 } });
    await cluster.environment(tenant);
    const named = `-n ${tenant} --name ${name}`;
    const path = `/${tenant}/${name}`;
    await cluster.clad(
      `fn create ${named} --env node --url ${path} --idletimeout 2 ${flags} --code`,
      file("old"),
    );
    await eventually(async () => expect(await cluster.pods(tenant, `functionName=${name}`)).toEqual([]));

    const gate = await closedGate();
    const fn = (await kube.get(Functions, { namespace: tenant, name }))!;
    const deployment = { literal: btoa(gate.code + functionReturning("new")) };
    await kube.patch(Packages, { namespace: tenant, name: packageNameOf(fn) }, { spec: { deployment } });
    await cluster.waitForReason(Functions, { namespace: tenant, name }, "NotLoaded", "Loaded");
    expect(await cluster.call(path)).toMatchObject({ status: 200, text: "old" });
    expect(findCondition(await kube.get(Functions, refOf(fn)), "Loaded")?.reason).toBe("NotLoaded");
    gate.open();
    await cluster.waitForResponse(path, "new");
  });

  const spec = (secrets: string[]) => ({ ...runBy(executor), secrets: secrets.map((name) => ({ name })) });
  const SECRETS = `require("fs").readdirSync((process.env.SECRETS_DIR ?? "/secrets") + "/${namespace}").join()`;

  test("under load, the last code that loaded is given the Function's present Secrets", async () => {
    const name = `secrets-${executor}`;
    const [first, second] = [`${name}-1`, `${name}-2`];
    for (const secret of [first, second]) await kube.create(Secrets, { metadata: ref(secret) });
    const code = `module.exports = async () => ({ status: 200, body: ${SECRETS} });`;
    const path = await cluster.deploy(namespace, name, code, { spec: spec([first]) });
    await cluster.waitForResponse(path, first);
    await cluster.waitForReason(Functions, ref(name), "Loaded", "Loaded");

    const load = await underLoad(summary.router, path, async () => {
      await setCode(name, BROKEN);
      await cluster.waitForReason(Functions, ref(name), "LoadFailed");
      await kube.patch(Functions, ref(name), { spec: spec([second]) });
      await eventually(async () => {
        const pods = await cluster.servingPods(namespace, name);
        expect(JSON.stringify(pods.map(({ metadata }) => metadata.annotations))).not.toContain(first);
      });
    });
    expect(load.failures).toEqual([]);
    await cluster.waitForResponse(path, second);
    await kube.delete(Functions, ref(name));
  });

  test("a pod does not keep a Secret that is no longer named, even if nothing loads without it", async () => {
    const name = `needy-${executor}`;
    await kube.create(Secrets, { metadata: ref(name) });
    const code = `const body = ${SECRETS}; module.exports = async () => ({ status: 200, body });`;
    const path = await cluster.deploy(namespace, name, code, { spec: spec([name]) });
    await cluster.waitForResponse(path, name);
    await cluster.recordedPods(namespace, name);
    await kube.patch(Functions, ref(name), { spec: spec([]) });
    await cluster.waitForReason(Functions, ref(name), "LoadFailed");
    expect((await cluster.call(path)).text).toBe(name);

    const { status } = (await kube.get(Functions, ref(name)))!;
    const lastTransitionTime = new Date(Date.now() - 3_600_000).toISOString();
    const conditions = status!.conditions!.map((each) => ({ ...each, lastTransitionTime }));
    await kube.patch(Functions, ref(name), { status: { conditions } }, { subresource: "status" });
    // How long the Function has not been ready does not count.
    await sleepOrAbort(3000);
    const pods = await cluster.servingPods(namespace, name);
    expect(pods.map(({ metadata }) => metadata.annotations)).toContainEqual(
      expect.objectContaining({ [Annotation.unnamedSecretSince]: expect.any(String) as string }),
    );

    const annotations = { [Annotation.unnamedSecretSince]: new Date(Date.now() - 597_000).toISOString() };
    for (const pod of pods) await kube.patch(Pods, ref(pod.metadata.name), { metadata: { annotations } });
    await eventually(async () => expect(await cluster.servingPods(namespace, name)).toEqual([]));
    await kube.delete(Functions, ref(name));
  });
});

test("new code that fails only for a while replaces the code that last loaded", async () => {
  await Promise.all(
    EXECUTORS.map(async ([executor]) => {
      const name = `passing-${executor}`;
      const path = await cluster.deploy(namespace, name, functionReturning("old"), { spec: runBy(executor) });
      await cluster.waitForResponse(path, "old");
      await cluster.waitForReason(Functions, ref(name), "Loaded", "Loaded");
      await setCode(
        name,
        `if (Date.now() < ${Date.now() + 15_000}) throw new Error("early"); ${functionReturning("new")}`,
      );
      await cluster.waitForReason(Functions, ref(name), "LoadFailed");
      await cluster.waitForResponse(path, "new");
      await cluster.waitForReason(Functions, ref(name), "Available");
      await kube.delete(Functions, ref(name));
    }),
  );
});

test("an update to an Environment that does not exist leaves the function serving", async () => {
  await member.clad(
    `fn create -n ${namespace} --name moved --env node --url /${namespace}/moved --code`,
    file("here"),
  );
  expect((await member.tryClad(`fn update -n ${namespace} --name moved --env typo`)).stderr).toContain(
    "does not exist",
  );
  expect((await cluster.call(`/${namespace}/moved`)).text).toBe("here");
});

test("after a restore, which brings no owners or status, the copy serves and is deleted with its Function", async () => {
  const [name, copy] = ["restored", ref("last-loaded-restored")];
  const labels = { "cladding.dev/last-loaded-of": name };
  const spec = { environment: { name: "node" }, deployment: { literal: btoa(functionReturning("earlier")) } };
  await kube.create(Packages, { metadata: { ...copy, labels }, spec });
  const path = await cluster.deploy(namespace, name, BROKEN);
  expect(await cluster.call(path)).toMatchObject({ status: 200, text: "earlier" });
  await cluster.waitForReason(Functions, ref(name), "LoadFailed");
  await kube.delete(Functions, ref(name));
  await eventually(async () => expect(await kube.get(Packages, copy)).toBeUndefined());
});

test("functions that share a pod, or that use each pod once, are loaded and kept too", async () => {
  await cluster.environment(namespace, "shared", {
    allowedFunctionsPerContainer: "infinite",
    runtime: { image: "localhost/node-env" },
  });
  for (const [name, flags] of Object.entries({ sharing: "--env shared", once: "--env node --onceonly" })) {
    const named = `-n ${namespace} --name ${name}`;
    await member.clad(`fn create ${named} --url /${namespace}/${name} ${flags} --code`, file(name));
    expect((await member.tryClad(`fn update ${named} --code`, broken)).stderr).toContain("goes on serving");
    await cluster.kubectl(`delete pods -n ${namespace} -l managed=false`);
    for (const _ of range(0, 2)) expect((await cluster.call(`/${namespace}/${name}`)).text).toBe(name);
  }
});

test("code that has never been loaded is not reported as working", async () => {
  await cluster.deploy(namespace, "untried", BROKEN);
  expect(await cluster.waitForReason(Functions, ref("untried"), "Available")).toContain(
    "has not been loaded",
  );
  expect(await member.clad(`doctor -n ${namespace} untried`)).toMatch(/function +unchecked/);
  const { status, stdout } = await member.tryClad(`fn update -n ${namespace} --name untried`);
  expect([status, stdout]).toEqual([1, expect.stringContaining("unchanged")]);
});

test("a load calls nothing and keeps no pod, and waits for an Environment that comes later", async () => {
  const code = files.file("exits.js", "module.exports = () => process.exit(1);");
  await member.clad(`fn create -n ${namespace} --name early --env later --nowait --code`, code);
  await cluster.waitForReason(Functions, ref("early"), "EnvironmentNotFound");
  await cluster.environment(namespace, "later");
  await cluster.waitForReason(Functions, ref("early"), "Loaded", "Loaded");
  await idle("early");
  await eventually(async () =>
    expect((await kube.get(Functions, ref("early")))!.metadata.annotations).toEqual({
      [Annotation.lastSequence]: "1",
    }),
  );
});

test("with a full budget, pooled code is still loaded, and a Deployment's code is reported as not loaded", async () => {
  await cluster.tenant("full", {}, { budget: { functionPods: 1 } });
  await cluster.environment("full");
  await cluster.waitForResponse(await cluster.deploy("full", "first", functionReturning("hi")), "hi");
  await cluster.recordedPods("full", "first");
  const create = "fn create -n full --env node --name";
  expect((await cluster.tryClad(`${create} pooled --code`, broken)).stderr).toContain("does not load");
  expect(await cluster.tryClad(`${create} deployed --executortype newdeploy --code`, broken)).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("functionPods budget") as string,
  });
});

test("spec apply --wait loads more functions than the pool has pods, and names each that fails", async () => {
  const names = range(0, 8).map((i) => `many-${i}`);
  const documents = names.flatMap((name, i) => {
    const [head, environment] = [{ apiVersion: "fission.io/v1", metadata: ref(name) }, { name: "node" }];
    const deployment = { literal: btoa(i % 4 === 1 ? BROKEN : functionReturning(name)) };
    return [
      { ...head, kind: "Package", spec: { environment, deployment } },
      { ...head, kind: "Function", spec: { environment, package: { packageref: { name } } } },
    ];
  });
  const specdir = join(files.dir, "specs");
  await member.clad("spec init --specdir", specdir);
  files.file("specs/all.yaml", documents.map((each) => JSON.stringify(each)).join("\n---\n"));

  const { status, stderr } = await member.tryClad(`spec apply -n ${namespace} --wait --specdir`, specdir);
  expect([status, stderr.match(/many-\d(?=" is saved)/g)?.sort()], stderr).toEqual([1, ["many-1", "many-5"]]);
  const loaded = await Promise.all(
    names.map(async (name) => findCondition(await kube.get(Functions, ref(name)), "Loaded")?.status),
  );
  expect(loaded.filter((status) => status === "True")).toHaveLength(6);
});

test("a load that waits for the tenant's other starts begins when they end", async () => {
  const tenant = "queued";
  await cluster.tenant(tenant);
  await cluster.environment(tenant, "node", { poolsize: 4 });
  // The function has its own pool, so that no pod becomes ready there and triggers the load.
  await cluster.environment(tenant, "quiet", { poolsize: 1 });
  const gate = await closedGate();
  const request = (name: string) =>
    cluster.kubectl(`annotate function -n ${tenant} ${name} cladding.dev/load-requested=1`);
  for (const i of range(0, 8)) {
    await cluster.deploy(tenant, `slow-${i}`, gate.code + functionReturning("hi"));
    await request(`slow-${i}`);
  }
  await eventually(async () => expect(await cluster.pods(tenant, "managed=false")).toHaveLength(8), 90_000);

  const last = { namespace: tenant, name: "last" };
  await cluster.deploy(tenant, "last", functionReturning("hi"), { spec: { environment: { name: "quiet" } } });
  await request("last");
  await cluster.waitForReason(Functions, last, "Loading");
  gate.open();
  await cluster.waitForReason(Functions, last, "Loaded", "Loaded");
});

test("with --nowait, the code that a build makes is loaded", async () => {
  const builder = { image: "ghcr.io/fission/node-builder" };
  await cluster.environment(namespace, "building", { builder });
  const gate = join(files.dir, "built.open");
  const source = (code: string, wait = "") => {
    files.file("built/index.js", code);
    files.file("built/build.sh", `${wait}\ncp -r "$SRC_PKG" "$DEPLOY_PKG"`);
    return join(files.dir, "built/*");
  };
  const named = `-n ${namespace} --name built`;
  await member.clad(
    `fn create ${named} --env building --entrypoint index --src`,
    source(functionReturning("first")),
    "--buildcmd",
    "sh build.sh",
  );
  await member.clad(
    `fn update ${named} --nowait --src`,
    source(BROKEN, `until [ -e ${gate} ]; do sleep 0.1; done`),
  );
  // This is the earlier code, whose load does not answer the load request.
  await cluster.waitForReason(Functions, ref("built"), "Loaded", "Loaded");
  await member.clad(`fn update ${named} --idletimeout 9`);
  files.file("built.open", "");
  await cluster.waitForReason(Functions, ref("built"), "LoadFailed");
});
