import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Environments, Functions, Packages, type Package } from "../../src/api/kinds.ts";
import { zipFiles } from "../../src/base/zip.ts";
import { Deployments } from "../../src/kube/kinds.ts";
import type { Ref } from "../../src/kube/objects.ts";
import { answering, PYTHON_IMAGE } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const [namespace, away] = ["makers", "makers-builds"];
const builder = { image: "ghcr.io/fission/node-builder" };

const built = (ref: Ref, reason: string) => cluster.reason(Packages, ref, reason, "BuildSucceeded");
const packageOf = async (name: string) => ({
  namespace,
  name: (await kube.get(Functions, { namespace, name }))!.spec.package.packageref!.name!,
});
const deploymentOf = async (ref: Ref) => (await kube.get(Packages, ref))!.spec.deployment!.url!;

/** A source whose answer comes from a dependency, which npm installs as a link. */
function shop(answer: string): string {
  files.file("shop/package.json", JSON.stringify({ name: "shop", dependencies: { word: "file:word" } }));
  files.file("shop/word/package.json", JSON.stringify({ name: "word", version: "1.0.0" }));
  files.file("shop/word/index.js", `module.exports = ${JSON.stringify(answer)};`);
  files.file("shop/index.js", `module.exports = async () => ({ status: 200, body: require("word") });`);
  return join(files.dir, "shop/*");
}

/** A Package that is built by a shell script. */
async function scripted(name: string, script: string, spec: Partial<Package["spec"]> = {}): Promise<Ref> {
  const zip = join(files.dir, `${name}.zip`);
  await zipFiles(
    [files.file(`${name}/build.sh`, script), files.file(`${name}/index.js`, answering(name))],
    zip,
  );
  const source = { literal: readFileSync(zip, "base64") };
  await kube.create(Packages, {
    metadata: { namespace, name },
    spec: { environment: { name: "node" }, source, buildcmd: "sh build.sh", ...spec },
  });
  return { namespace, name };
}
const COPY = 'cp -r "$SRC_PKG" "$DEPLOY_PKG"';
const gate = (name: string) =>
  `touch ${files.dir}/${name}.started; until [ -e ${files.dir}/${name}.open ]; do sleep 0.1; done; ${COPY}`;
const started = (name: string) =>
  eventually(() => expect(readdirSync(files.dir)).toContain(`${name}.started`));

beforeAll(async () => {
  await cluster.clad(`tenant enable -n ${namespace} --builder-namespace ${away} --concurrent-builds 1`);
  await cluster.environment(namespace, "node", { builder });
});
afterAll(() => cluster.dropTenant(namespace));

test("a source is built in the builder namespace, which is left with no scratch files", async () => {
  await cluster.clad(
    `fn create -n ${namespace} --name shop --env node --entrypoint index --requestsperpod 9 --url /makers/shop --src`,
    shop("one"),
  );
  expect((await cluster.call("/makers/shop")).text).toBe("one");
  const { items } = await kube.list(Deployments, { namespace: away });
  expect(items.map(({ metadata }) => [metadata.name, metadata.ownerReferences])).toEqual([
    ["builder-node", undefined],
  ]);
  const [pod] = await cluster.pods(away);
  expect(readdirSync(join(summary.dir, "pods", pod!.metadata.uid, "volumes/userfunc"))).toEqual([]);
});

test("a changed source is built once, a broken one leaves the last build serving, and no request fails", async () => {
  const ref = await packageOf("shop");
  const load = await underLoad(summary.router, "/makers/shop", async () => {
    await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("two"));
    await cluster.answers("/makers/shop", "two");
    const url = await deploymentOf(ref);
    await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("two"));

    const source = shop("three");
    files.file("shop/package.json", "{");
    expect((await cluster.tryClad(`fn update -n ${namespace} --name shop --src`, source)).stderr).toMatch(
      /The build failed.*npm/s,
    );
    await cluster.reason(Packages, ref, "LastBuildServes");
    expect(await deploymentOf(ref)).toBe(url);
  });
  expect(load).toMatchObject({ failures: [], bodies: ["one", "two"] });
  await cluster.kubectl(`delete pods -n ${namespace} -l functionName=shop`);
  await cluster.answers("/makers/shop", "two");
});

test("a function that was given its code can be given a source instead", async () => {
  const path = await cluster.deploy(namespace, "converted", answering("given"));
  await cluster.answers(path, "given");
  await cluster.clad(`fn update -n ${namespace} --name converted --entrypoint index --src`, shop("built"));
  await cluster.answers(path, "built");
});

test("builds wait for the tenant's budget, say so, and show in its use", async () => {
  const first = await scripted("first", gate("first"));
  await started("first");
  const second = await scripted("second", COPY);
  expect(await built(second, "BuildPending")).toContain("concurrentBuilds allows 1");
  expect(await cluster.clad(`tenant status -n ${namespace}`)).toMatch(/concurrentBuilds +1 +1/);
  files.file("first.open", "");
  for (const ref of [first, second]) await built(ref, "BuildSucceeded");
});

test("a build outlives its builder's death, and a move of the builders waits for it", async () => {
  const ref = await scripted("hardy", gate("hardy"));
  await started("hardy");
  rmSync(join(files.dir, "hardy.started"));
  await cluster.kubectl(`delete pods -n ${away} --all`);
  await started("hardy");

  await cluster.changeTenant(namespace, { builderNamespace: null });
  expect(await cluster.pods(away)).toHaveLength(1);
  files.file("hardy.open", "");
  await built(ref, "BuildSucceeded");
  await eventually(async () =>
    expect([
      (await cluster.pods(away)).length,
      (await cluster.pods(namespace, "owner=buildermgr")).length,
    ]).toEqual([0, 1]),
  );
});

test("a deployment that is given during a build is not replaced by it", async () => {
  const ref = await scripted("hotfix", gate("hotfix"));
  await started("hotfix");
  await kube.patch(Packages, ref, { spec: { deployment: { literal: btoa("mine") } } });
  await built(ref, "NoBuildRequired");
  files.file("hotfix.open", "");
  await built(await scripted("after-hotfix", `sleep 600 & ${COPY}`), "BuildSucceeded");
  expect((await kube.get(Packages, ref))!.spec.deployment).toEqual({ literal: btoa("mine") });
});

test("a rebuild that was asked for and fails says so", async () => {
  const ref = await scripted("fickle", `test ! -e ${files.dir}/fickle.broken && ${COPY}`);
  await built(ref, "BuildSucceeded");
  files.file("fickle.broken", "");
  await kube.patch(Packages, ref, { status: { buildstatus: "pending" } }, { subresource: "status" });
  await built(ref, "BuildFailed");
  await built(await scripted("after-fickle", COPY), "BuildSucceeded");
  expect((await kube.get(Packages, ref))!.status!.buildstatus).toBe("failed");
});

test("a build cannot have the fetcher pack what lies outside the shared folder", async () => {
  const outside = files.file("outside.txt", "not for the archive");
  const ref = await scripted("linked", `${COPY}; ln -s ${outside} "$DEPLOY_PKG/outside.txt"`);
  await built(ref, "BuildSucceeded");
  const archive = readFileSync(
    join(
      summary.dir,
      "archives",
      new URL(await deploymentOf(ref)).searchParams.get("id")!.replace("/fission/", ""),
    ),
    "latin1",
  );
  expect([archive.includes("index.js"), archive.includes("outside.txt")]).toEqual([true, false]);
  expect(await built(await scripted("pointing", `ln -s ${outside} "$DEPLOY_PKG"`), "BuildFailed")).toContain(
    "made nothing",
  );
});

test("a Package says what its Environment lacks, and is built once that is mended", async () => {
  const ref = await scripted("patient", COPY, { environment: { name: "late" } });
  await cluster.reason(Packages, ref, "EnvironmentNotFound");
  await cluster.environment(namespace, "late", { poolsize: 0 });
  await cluster.reason(Packages, ref, "NoBuilder");
  await kube.patch(Environments, { namespace, name: "late" }, { spec: { builder: { image: "go-builder" } } });
  expect(await cluster.reason(Packages, ref, "BuilderNotReady")).toContain("go-builder cannot be run");
  await kube.patch(
    Environments,
    { namespace, name: "late" },
    { spec: { builder: { podspec: { dnsPolicy: "Odd" } } } },
  );
  await eventually(async () =>
    expect(await cluster.reason(Packages, ref, "BuilderNotReady")).toContain("refuses its Deployment"),
  );
  await kube.patch(
    Environments,
    { namespace, name: "late" },
    { spec: { builder: { ...builder, podspec: null } } },
  );
  await cluster.reason(Packages, ref, "BuildSucceeded");
});

test("an archive that never returns is built again, others are not, and a build has a deadline", async () => {
  const [lost, kept] = ["first", "second"].map((name) => ({ namespace, name })) as [Ref, Ref];
  const before = [await deploymentOf(lost), await deploymentOf(kept)];
  rmSync(join(summary.dir, "archives", new URL(before[0]!).searchParams.get("id")!.replace("/fission/", "")));
  // As a restore leaves it.
  await kube.patch(Packages, kept, { status: null }, { subresource: "status" });
  await cluster.restart(["buildermgr"], { CLADDING_REBUILD_AFTER: "2", CLADDING_BUILD_TIMEOUT: "6" });
  try {
    await cluster.reason(Packages, lost, "ArchiveMissing");
    await cluster.reason(Packages, lost, "BuildSucceeded");
    await cluster.reason(Packages, kept, "BuildSucceeded");
    expect([(await deploymentOf(lost)) === before[0], (await deploymentOf(kept)) === before[1]]).toEqual([
      false,
      true,
    ]);
    await built(await scripted("endless", gate("endless")), "BuildTimedOut");
  } finally {
    await cluster.restart(["buildermgr"], { CLADDING_REBUILD_AFTER: "", CLADDING_BUILD_TIMEOUT: "" });
  }
  files.file("endless.open", "");
  await kube.patch(
    Packages,
    { namespace, name: "endless" },
    { status: { buildstatus: "pending" } },
    { subresource: "status" },
  );
  await built({ namespace, name: "endless" }, "BuildSucceeded");
});

test.skipIf(withoutPython)("pip installs a Python source's requirements", async () => {
  const info = "word-1.0.dist-info";
  files.file(`wheel/${info}/METADATA`, "Metadata-Version: 2.1\nName: word\nVersion: 1.0\n");
  files.file(`wheel/${info}/WHEEL`, "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
  files.file(`wheel/${info}/RECORD`, "");
  files.file("snake/requirements.txt", "--no-index\n./word-1.0-py3-none-any.whl\n");
  files.file("snake/main.py", "import word\n\ndef main():\n    return word.WORD\n");
  await zipFiles(
    [files.file("wheel/word.py", "WORD = 'hiss'\n"), join(files.dir, "wheel", info)],
    join(files.dir, "snake/word-1.0-py3-none-any.whl"),
  );

  await cluster.environment(namespace, "python", {
    runtime: { image: PYTHON_IMAGE },
    builder: { image: "fission/python-builder" },
  });
  await cluster.clad(
    `fn create -n ${namespace} --name snake --env python --entrypoint main.main --url /makers/snake --src`,
    join(files.dir, "snake/*"),
  );
  expect((await cluster.call("/makers/snake")).text).toBe("hiss");
});
