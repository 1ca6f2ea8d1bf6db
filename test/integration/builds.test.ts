/** Tests the build manager on a cluster, with real builder pods. */

import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { Environments, Functions, Packages, type Package } from "../../src/api/kinds.ts";
import { AUTH_SECRET } from "../../src/api/names.ts";
import { zipFiles } from "../../src/base/zip.ts";
import { Deployments, Secrets, Services } from "../../src/kube/kinds.ts";
import { selector, type Ref, type Stored } from "../../src/kube/objects.ts";
import { functionReturning, PYTHON_IMAGE } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { requireWord } from "../support/wheel.ts";
import { finderZipOf } from "../support/zips.ts";

const { kube } = cluster;
const [namespace, away] = ["makers", "makers-builds"];
const builder = { image: "ghcr.io/fission/node-builder" };

const built = (ref: Ref, reason: string) => cluster.waitForReason(Packages, ref, reason, "BuildSucceeded");
const packageOf = async (name: string) => ({
  namespace,
  name: (await kube.get(Functions, { namespace, name }))!.spec.package.packageref!.name!,
});
const deploymentOf = async (ref: Ref) => (await kube.get(Packages, ref))!.spec.deployment!.url!;

/** Returns a source whose response comes from a dependency, which npm installs as a link. */
function shop(answer: string): string {
  files.file("shop/package.json", JSON.stringify({ name: "shop", dependencies: { word: "file:word" } }));
  files.file("shop/word/package.json", JSON.stringify({ name: "word", version: "1.0.0" }));
  files.file("shop/word/index.js", `module.exports = ${JSON.stringify(answer)};`);
  files.file("shop/index.js", `module.exports = async () => ({ status: 200, body: require("word") });`);
  return join(files.dir, "shop/*");
}

async function sourceOf(name: string, script: string) {
  const zip = join(files.dir, `${name}.zip`);
  await zipFiles(
    [files.file(`${name}/build.sh`, script), files.file(`${name}/index.js`, functionReturning(name))],
    zip,
  );
  return { literal: readFileSync(zip, "base64") };
}

/** Creates a Package that is built by a shell script. */
async function scripted(name: string, script: string, spec: Partial<Package["spec"]> = {}): Promise<Ref> {
  const source = await sourceOf(name, script);
  await kube.create(Packages, {
    metadata: { namespace, name },
    spec: { environment: { name: "node" }, source, buildcmd: "sh build.sh", ...spec },
  });
  return { namespace, name };
}
const COPY = 'cp -r "$SRC_PKG" "$DEPLOY_PKG"';
const gate = (name: string) =>
  `touch ${files.dir}/${name}.started; until [ -e ${files.dir}/${name}.open ]; do sleep 0.1; done; ${COPY}`;
const logOf = async (ref: Ref) => (await kube.get(Packages, ref))!.status?.buildlog;
const builderPod = (env = "node") =>
  eventually(async () => {
    const pods = await cluster.pods(namespace, `envName=${env}`);
    expect(pods).toHaveLength(1);
    return pods[0]!;
  });
const scratchOf = ({ metadata }: Stored) =>
  ["userfunc", "cladding-outbox"].flatMap((name) =>
    readdirSync(join(summary.dir, "pods", metadata.uid, "volumes", name)),
  );
const started = (name: string) =>
  eventually(() => expect(readdirSync(files.dir)).toContain(`${name}.started`));

beforeAll(async () => {
  await cluster.clad(`tenant enable -n ${namespace} --builder-namespace ${away} --concurrent-builds 1`);
  await cluster.environment(namespace, "node", { builder });
});

test("a builder has a Service that selects its pod, and is replaced along with its Deployment", async () => {
  const onlyService = (not?: string) =>
    eventually(async () => {
      const { items } = await kube.list(Services, { namespace: away });
      expect(items.map(({ metadata }) => metadata.name)).toEqual([expect.stringMatching(/^node-/)]);
      expect(items[0]!.metadata.name).not.toBe(not);
      return items[0]!;
    });
  const first = await onlyService();
  await eventually(async () =>
    expect(await cluster.pods(away, selector(first.spec!.selector!))).toHaveLength(1),
  );
  await kube.delete(Deployments, { namespace: away, name: "builder-node" });
  await onlyService(first.metadata.name);
  await eventually(async () => expect(await cluster.pods(away)).toHaveLength(1));
});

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
  expect(scratchOf(pod!)).toEqual([]);
});

test("a changed source is built once, a broken one leaves the last build serving, and no request fails", async () => {
  const ref = await packageOf("shop");
  const load = await underLoad(summary.router, "/makers/shop", async () => {
    await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("two"));
    await cluster.waitForResponse("/makers/shop", "two");
    const url = await deploymentOf(ref);
    await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("two"));

    const source = shop("three");
    files.file("shop/package.json", "{");
    expect((await cluster.tryClad(`fn update -n ${namespace} --name shop --src`, source)).stderr).toMatch(
      /The build failed.*npm/s,
    );
    await cluster.waitForReason(Packages, ref, "LastBuildServes");
    expect(await deploymentOf(ref)).toBe(url);
  });
  expect(load).toMatchObject({ failures: [], bodies: ["one", "two"] });
  await cluster.kubectl(`delete pods -n ${namespace} -l functionName=shop`);
  await cluster.waitForResponse("/makers/shop", "two");
});

test("a function that was given its code can be given a source instead", async () => {
  const path = await cluster.deploy(namespace, "converted", functionReturning("given"));
  await cluster.waitForResponse(path, "given");
  await cluster.clad(`fn update -n ${namespace} --name converted --entrypoint index --src`, shop("built"));
  await cluster.waitForResponse(path, "built");
});

test("builds over the tenant's budget wait and report why, and running builds count in its usage", async () => {
  const first = await scripted("first", gate("first"));
  await started("first");
  const second = await scripted("second", COPY);
  expect(await built(second, "BuildPending")).toContain("concurrentBuilds allows 1");
  expect(await cluster.clad(`tenant status -n ${namespace}`)).toMatch(/concurrentBuilds +1 +1/);
  files.file("first.open", "");
  for (const ref of [first, second]) await built(ref, "BuildSucceeded");
});

test("a build is retried when its builder pod is deleted, and moving the builders waits for the build", async () => {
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

test("a deployment archive that is set during a build stops the build, and is not overwritten", async () => {
  const ref = await scripted("hotfix", `mktemp; mkdir "$DEPLOY_PKG"; ${gate("hotfix")}`);
  await started("hotfix");
  const pod = await builderPod();
  await kube.patch(Packages, ref, { spec: { deployment: { literal: btoa("mine") } } });
  await built(ref, "NoBuildRequired");
  files.file("hotfix.open", "");
  await built(await scripted("after-hotfix", `sleep 600 & ${COPY}`), "BuildSucceeded");
  expect((await kube.get(Packages, ref))!.spec.deployment).toEqual({ literal: btoa("mine") });
  await eventually(() => expect(scratchOf(pod)).toEqual([]));
  expect((await builderPod()).metadata.uid).toBe(pod.metadata.uid);
});

test("kubectl apply builds a changed source or command once, and nothing else", async () => {
  const ref = { namespace, name: "applied" };
  const tally = files.file("applied.tally", "");
  const apply = async (word: string, argument: string) => {
    const source = await sourceOf("applied", `echo ${word} $1 >> ${tally}; ${COPY}`);
    // With the empty deployment and the stale status that Fission's CLI writes.
    const spec = {
      environment: { name: "node" },
      source,
      deployment: { checksum: {} },
      buildcmd: `sh build.sh ${argument}`,
    };
    const manifest = {
      apiVersion: "fission.io/v1",
      kind: "Package",
      metadata: ref,
      spec,
      status: { buildstatus: "pending" },
    };
    await cluster.kubectl("apply -f", files.file("applied.json", JSON.stringify(manifest)));
    await built(ref, "BuildSucceeded");
  };
  for (const [word, argument] of ["a1", "a1", "b1", "b2", "b2"]) await apply(word!, argument!);
  await built(await scripted("after-applied", COPY), "BuildSucceeded");
  expect(readFileSync(tally, "utf8")).toBe("a 1\nb 1\nb 2\n");
});

test("builds that share a pod each show their own output live, and write no status while they print nothing", async () => {
  await cluster.changeTenant(namespace, { budget: { concurrentBuilds: 2 } });
  const talk = (name: string) => scripted(name, `echo ${name} begins >&2; ${gate(name)}; echo ${name} ends`);
  const quiet = await talk("quiet");
  await eventually(async () => expect(await logOf(quiet)).toBe("quiet begins\n"));
  const versionOf = async () => (await kube.get(Packages, quiet))!.metadata.resourceVersion;
  const version = await versionOf();

  const loud = await scripted("loud", `seq 50000; ${gate("loud")}`);
  await eventually(async () => expect(await logOf(loud)).toMatch(/^[\d\n]{16000,16384}\n50000\n$/));
  expect(await versionOf()).toBe(version);
  for (const name of ["quiet", "loud"]) files.file(`${name}.open`, "");
  for (const ref of [quiet, loud]) await built(ref, "BuildSucceeded");
  expect(await logOf(quiet)).toBe("quiet begins\nquiet ends\n");
});

test("a builder's key is hidden in the output of a build that prints it", async () => {
  const key = atob((await kube.get(Secrets, { namespace, name: AUTH_SECRET }))!.data!.builderKey!);
  const ref = await scripted("careless", `echo KEY=${key}; ${gate("careless")}; exit 1`);
  await eventually(async () => expect(await logOf(ref)).toBe("KEY=[hidden]\n"));
  files.file("careless.open", "");
  expect(await built(ref, "BuildFailed")).toContain("KEY=[hidden]");
  expect(JSON.stringify((await kube.get(Packages, ref))!.status)).not.toContain(key);
});

test("a build whose result is an empty folder fails at once", async () => {
  expect(await built(await scripted("hollow", 'mkdir "$DEPLOY_PKG"'), "BuildFailed")).toContain("no file");
});

test("a script that makes nothing at $DEPLOY_PKG fails its build", async () => {
  expect(await built(await scripted("idle", "true"), "BuildFailed")).toContain("made nothing at $DEPLOY_PKG");
});

test("a build that kills its builder is tried three times, and its files are removed with the pods", async () => {
  const tally = files.file("fatal.tally", "");
  const ref = await scripted("fatal", `echo $HOSTNAME >> ${tally}; kill $PPID; sleep 600`);
  await eventually(async () => expect(await built(ref, "BuildRunning")).toContain("Attempt 1 of 3 failed"));
  expect(await built(ref, "BuilderLost")).toContain("stopped answering");
  const pods = readFileSync(tally, "utf8").trim().split("\n");
  expect([pods.length, new Set(pods).size]).toEqual([3, 3]);
  await eventually(async () => expect(scratchOf(await builderPod())).toEqual([]));
});

test("a new build manager starts a build again, in a new pod", async () => {
  const ref = await scripted("inherited", `echo $HOSTNAME; ${gate("inherited")}`);
  await started("inherited");
  const before = (await builderPod()).metadata.name;
  await cluster.restart(["buildermgr"]);
  await eventually(async () => expect((await builderPod()).metadata.name).not.toBe(before));
  files.file("inherited.open", "");
  await built(ref, "BuildSucceeded");
  expect(await logOf(ref)).toBe(`${(await builderPod()).metadata.name}\n`);
});

test("a build waits for storage, and reports that", async () => {
  const scale = (replicas: number) =>
    cluster.kubectl(`scale -n cladding deployment storagesvc --replicas ${replicas}`);
  const ref = { namespace, name: "stranded" };
  await scale(0);
  try {
    await eventually(async () => expect(await cluster.pods("cladding", "svc=storagesvc")).toEqual([]));
    await built(await scripted(ref.name, COPY), "StorageUnavailable");
  } finally {
    await scale(1);
  }
  await built(ref, "BuildSucceeded");
});

test("a build whose result storage has refused three times is tried again by itself", async () => {
  await cluster.restart(["buildermgr"], { CLADDING_BUILD_RETRY_AFTER: "3" });
  onTestFinished(() => cluster.restart(["buildermgr"], { CLADDING_BUILD_RETRY_AFTER: "" }));
  await cluster.changeTenant(namespace, { budget: { archiveBytes: 1 } });
  const ref = await scripted("refused", COPY);
  await built(ref, "UploadFailed").finally(() => cluster.changeTenant(namespace, { budget: null }));
  await built(ref, "BuildSucceeded");
});

test("a damaged source fails without a retry", async () => {
  const literal = Buffer.from("PK\x03\x04 and no more of a zip").toString("base64");
  expect(await built(await scripted("damaged", COPY, { source: { literal } }), "BuildFailed")).toContain(
    "cannot be unpacked",
  );
});

test("the binary builder runs build.sh, and keeparchive keeps a built file as it is", async () => {
  await cluster.environment(namespace, "shell", {
    keeparchive: true,
    runtime: { image: "fission/binary-env" },
    builder: { image: "ghcr.io/fission/binary-builder:1.32.3", command: "build" },
  });
  // The script is not executable, and has Windows line endings.
  const script = files.file("shell/build.sh", `#!/bin/sh\r\necho 'basename "$0"' > "$DEPLOY_PKG"\r\n`);
  await cluster.clad(`fn create -n ${namespace} --name shell --env shell --url /makers/shell --src`, script);
  await cluster.waitForResponse("/makers/shell", "deployarchive");
  await kube.delete(Environments, { namespace, name: "shell" });
});

test("a command may use the shell, and does not have to use $DEPLOY_PKG", async () => {
  const scripts = { build: "cp template.js index.js" };
  files.file("chained/package.json", JSON.stringify({ scripts }));
  files.file(
    "chained/template.js",
    `module.exports = async () => ({ status: 200, body: require("fs").readdirSync(__dirname).join() })`,
  );
  await cluster.clad(
    `fn create -n ${namespace} --name chained --env node --url /makers/chained --src ${files.dir}/chained/* --buildcmd`,
    "npm install --no-audit && npm run build",
  );
  await cluster.waitForResponse("/makers/chained", "index.js,package-lock.json,package.json,template.js");
  expect(
    await built(await scripted("broken-chain", "", { buildcmd: "echo 'a  b' && false" }), "BuildFailed"),
  ).toContain("a  b");
});

test("a source from Finder is built in its folder, keeps its links, and takes both spellings of its entry point", async () => {
  const zip = await finderZipOf("shop", {
    "package.json": JSON.stringify({ dependencies: { word: "file:word" } }),
    "word/package.json": JSON.stringify({ name: "word", version: "1.0.0", bin: "cli.js" }),
    "word/cli.js": "module.exports = require('./text')",
    "word/text.js": "module.exports = 'through a link'",
    "alias.js": { link: "index.js" },
    "index.js": "module.exports = async () => ({ status: 200, body: require('./node_modules/.bin/word') })",
  });
  const create = (name: string) =>
    `fn create -n ${namespace} --name ${name} --env node --url /makers/${name}`;
  await cluster.clad(`${create("finder")} --entrypoint alias --src`, files.file("finder.zip", zip));
  await cluster.waitForResponse("/makers/finder", "through a link");
  await cluster.clad(
    `${create("by-folder")} --entrypoint shop/index --pkg ${(await packageOf("finder")).name}`,
  );
  await cluster.waitForResponse("/makers/by-folder", "through a link");
});

test("a tenant's own Deployment with a builder's name is left as it is", async () => {
  const home = (await builderPod()).metadata.namespace!;
  await cluster.kubectl(`create deployment builder-taken -n ${home} --image own --replicas 0`);
  await kube.create(Environments, {
    metadata: { namespace, name: "taken" },
    spec: { version: 3, poolsize: 0, runtime: { image: PYTHON_IMAGE }, builder },
  });
  const ref = await scripted("blocked", COPY, { environment: { name: "taken" } });
  await eventually(async () => expect(await built(ref, "BuilderNotReady")).toContain("is not Cladding's"));
  const own = await kube.get(Deployments, { namespace: home, name: "builder-taken" });
  expect(own!.spec!.template.spec!.containers).toMatchObject([{ image: "own" }]);
  await kube.delete(Environments, { namespace, name: "taken" });
});

test("a requested rebuild that fails reports the failure", async () => {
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

test("a Package reports what its Environment lacks, and is built once that is fixed", async () => {
  const ref = await scripted("patient", COPY, { environment: { name: "late" } });
  await cluster.waitForReason(Packages, ref, "EnvironmentNotFound");
  await cluster.environment(namespace, "late", { poolsize: 0 });
  await cluster.waitForReason(Packages, ref, "NoBuilder");
  await kube.patch(Environments, { namespace, name: "late" }, { spec: { builder: { image: "go-builder" } } });
  expect(await cluster.waitForReason(Packages, ref, "BuilderNotReady")).toContain("go-builder cannot be run");
  await kube.patch(
    Environments,
    { namespace, name: "late" },
    { spec: { builder: { podspec: { dnsPolicy: "Odd" } } } },
  );
  await eventually(async () =>
    expect(await cluster.waitForReason(Packages, ref, "BuilderNotReady")).toContain("refuses its Deployment"),
  );
  await kube.patch(
    Environments,
    { namespace, name: "late" },
    { spec: { builder: { ...builder, podspec: null } } },
  );
  await cluster.waitForReason(Packages, ref, "BuildSucceeded");
});

test("only a Package whose archive stays missing is rebuilt, and a build has a timeout", async () => {
  const [lost, kept] = ["first", "second"].map((name) => ({ namespace, name })) as [Ref, Ref];
  const before = [await deploymentOf(lost), await deploymentOf(kept)];
  rmSync(join(summary.dir, "archives", new URL(before[0]!).searchParams.get("id")!.replace("/fission/", "")));
  // This is the state in which a restore leaves the Package.
  await kube.patch(Packages, kept, { status: null }, { subresource: "status" });
  await cluster.restart(["buildermgr"], { CLADDING_REBUILD_AFTER: "2", CLADDING_BUILD_TIMEOUT: "6" });
  try {
    await cluster.waitForReason(Packages, lost, "ArchiveMissing");
    await cluster.waitForReason(Packages, lost, "BuildSucceeded");
    await cluster.waitForReason(Packages, kept, "BuildSucceeded");
    expect([(await deploymentOf(lost)) === before[0], (await deploymentOf(kept)) === before[1]]).toEqual([
      false,
      true,
    ]);
    const endless = await scripted("endless", `echo stuck here; ${gate("endless")}`);
    await built(endless, "BuildTimedOut");
    expect([await logOf(endless), scratchOf(await builderPod())]).toEqual(["stuck here\n", []]);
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

test.skipIf(withoutPython)(
  "pip installs a Python source's requirements, by default and from a script",
  async () => {
    await requireWord(files, "snake", "hiss");
    files.file("snake/main.py", "import word\n\ndef main():\n    return word.WORD\n");
    await cluster.environment(namespace, "python", {
      runtime: { image: PYTHON_IMAGE },
      builder: { image: "fission/python-builder" },
    });
    await cluster.clad(
      `fn create -n ${namespace} --name snake --env python --entrypoint main.main --url /makers/snake --src`,
      join(files.dir, "snake/*"),
    );
    expect((await cluster.call("/makers/snake")).text).toBe("hiss");

    files.file("snake/main.py", "import word\n\ndef main():\n    return word.WORD * 2\n");
    files.file(
      "snake/build.sh",
      `#!/bin/sh\npip3 install -r $SRC_PKG/requirements.txt -t $SRC_PKG && ${COPY}\n`,
    );
    await cluster.clad(
      `fn update -n ${namespace} --name snake --buildcmd ./build.sh --src`,
      join(files.dir, "snake/*"),
    );
    await cluster.waitForResponse("/makers/snake", "hisshiss");
  },
);
