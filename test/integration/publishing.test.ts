/** Tests how versions are published, protected and collected, and what a tenant at its budget can still do. */

import { beforeAll, expect, test } from "vitest";
import { FunctionAliases, Functions, FunctionVersions, Packages, TimeTriggers } from "../../src/api/kinds.ts";
import { Annotation, Label } from "../../src/api/names.ts";
import type { Version } from "../../src/api/versions/history.ts";
import { publish } from "../../src/api/versions/publish.ts";
import { copyLabels, listVersions } from "../../src/api/versions/store.ts";
import { messageOf } from "../../src/base/errors.ts";
import { Namespaces } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { listReferences } from "../../src/storage/references.ts";
import { functionReturning, NODE_IMAGE } from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { range } from "../support/load.ts";
import { largeFunction } from "../support/member.ts";

const { kube } = cluster;
const namespace = "publishing";
const ref = (name: string) => ({ namespace, name });
const environment = { name: "node" };
const literal = (answer: string) => ({ literal: btoa(functionReturning(answer)) });
const setCode = (name: string, answer: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: literal(answer) } });
const numbers = async (name: string) =>
  (await listVersions(kube, ref(name))).map(({ spec }) => spec.sequence);
const runs = (name: string, sequence: number) =>
  eventually(async () =>
    expect((await kube.get(Functions, ref(name)))!.status?.version).toBe(`${name}-v${sequence}`),
  );
const outcome = (write: Promise<unknown>) => write.then(() => "accepted", messageOf);

async function create(name: string, spec: object = {}, annotations = {}) {
  await kube.create(Packages, { metadata: ref(name), spec: { environment, deployment: literal("1") } });
  const metadata = { ...ref(name), annotations };
  await kube.create(Functions, {
    metadata,
    spec: { environment, package: { packageref: { name } }, ...spec },
  });
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});

test("separate writes of a Package and its Function make one version, with no load", async () => {
  await create("git", { versioning: { mode: "auto" } }, { [Annotation.commit]: "abc123" });
  await runs("git", 1);
  await Promise.all([
    setCode("git", "2"),
    kube.patch(Functions, ref("git"), { spec: { functionTimeout: 7 } }),
  ]);
  await runs("git", 2);
  await kube.patch(Functions, ref("git"), { spec: { idletimeout: 9 } });
  await cluster.waitForReason(Functions, ref("git"), "Published", "Published");
  expect(await listVersions(kube, ref("git"))).toMatchObject([
    {
      metadata: { annotations: { [Annotation.commit]: "abc123" } },
      spec: { snapshot: { functionTimeout: 7 } },
    },
    { spec: { sequence: 1 } },
  ]);
  expect((await kube.get(Packages, ref("git-v2-pkg")))!.spec.deployment).toEqual(literal("2"));
  expect(await cluster.pods(namespace, "functionName=git")).toEqual([]);
});

test("publishers at the same moment make one version, and skip the copy of one that has died", async () => {
  await create("race");
  const metadata = { ...ref("race-v1-pkg"), labels: copyLabels("race", "race-v1") };
  await kube.create(Packages, { metadata, spec: { environment, deployment: literal("abandoned") } });
  const results = await Promise.all(range(0, 5).map(() => publish(kube, ref("race"))));
  expect(results.map((each) => each.outcome).sort()).toEqual(["created", ...Array(4).fill("unchanged")]);
  expect(await numbers("race")).toEqual([2]);
  expect((await kube.get(Packages, ref("race-v2-pkg")))!.spec.deployment).toEqual(literal("1"));

  await eventually(async () =>
    expect((await kube.get(Packages, metadata))!.metadata.ownerReferences).toHaveLength(1),
  );
  await kube.delete(Functions, ref("race"));
  for (const name of ["race-v1-pkg", "race-v2-pkg"])
    await eventually(async () => expect(await kube.get(Packages, ref(name))).toBeUndefined());
});

test("a container function and a function with the longest name are published", async () => {
  const spec = {
    ...runBy("container", { MinScale: 0 }),
    podspec: wordServer(NODE_IMAGE),
    versioning: { mode: "auto" },
  } as const;
  await kube.create(Functions, { metadata: ref("image"), spec: { environment: {}, package: {}, ...spec } });
  await runs("image", 1);
  expect((await listVersions(kube, ref("image")))[0]!.metadata.annotations).toMatchObject({
    [Annotation.unpinned]: "true",
  });
  await create("x".repeat(63));
  expect(await publish(kube, ref("x".repeat(63)))).toMatchObject({ outcome: "created" });
});

test("old versions are deleted unless a trigger names them, and the others keep their archives", async () => {
  const named = `-n ${namespace} --name kept`;
  const code = (answer: string) => largeFunction(files, answer, 300_000);
  await cluster.clad(`fn create ${named} --env node --retain-versions 2 --code`, code("one"));
  const functionref = { type: "name", name: "kept", version: "kept-v1" } as const;
  await kube.create(TimeTriggers, { metadata: ref("pin"), spec: { cron: "0 0 1 1 *", functionref } });
  for (const answer of ["two", "three", "four"])
    await cluster.clad(`fn update ${named} --code`, code(answer));
  await eventually(async () => expect(await numbers("kept")).toEqual([4, 3, 1]));
  await eventually(async () => expect(await kube.get(Packages, ref("kept-v2-pkg"))).toBeUndefined());
  expect(await kube.get(Packages, ref("last-loaded-kept"))).toBeUndefined();

  const referenced = await listReferences(kube, namespace, AbortSignal.timeout(30_000));
  expect(new Set(referenced.map(({ sha256 }) => `sha256:${sha256}`))).toEqual(
    new Set((await listVersions(kube, ref("kept"))).map(({ spec }) => spec.packageDigest)),
  );
});

test("a version's Package is not built, even if its source is newer than its archive", async () => {
  const metadata = { ...ref("built-v1-pkg"), labels: copyLabels("built", "built-v1") };
  const deployment = { url: "http://127.0.0.1:1/code?id=1&builtFrom=other" };
  await kube.create(Packages, { metadata, spec: { environment, source: literal("source"), deployment } });
  await cluster.waitForReason(Packages, metadata, "BuildSucceeded", "BuildSucceeded");
});

test("a Function that is restored before its versions takes none of their names", async () => {
  await create("back", { versioning: { mode: "auto" } }, { [Annotation.lastSequence]: "7" });
  await cluster.waitForReason(Functions, ref("back"), "Restoring", "Published");
  expect(await numbers("back")).toEqual([]);
  await kube.patch(Functions, ref("back"), { spec: { functionTimeout: 5 } });
  await runs("back", 8);
});

test("a version without labels, an owner or a copy gets them, as one from a restore or for an OCI digest must", async () => {
  await create("bare");
  const { version } = (await publish(kube, ref("bare"))) as { version: Version };
  const snapshot = { ...version.spec.snapshot, package: { packageref: { name: "bare" } } };
  await kube.create(FunctionVersions, {
    metadata: ref("bare-v2"),
    spec: { ...version.spec, sequence: 2, snapshot },
  });
  await eventually(async () => {
    expect(await numbers("bare")).toEqual([2, 1]);
    expect((await kube.get(Packages, ref("bare-v2-pkg")))?.metadata).toMatchObject({
      labels: { [Label.functionVersion]: "bare-v2" },
      ownerReferences: [{ name: "bare-v2" }],
    });
  });
});

test("admission protects versions, their Packages and the names of aliases", async () => {
  await create("safe");
  const { version } = (await publish(kube, ref("safe"))) as { version: Version };
  const dryRun = { dryRun: "All" } as const;
  const newVersion = (snapshot: object, name = "safe-v2") => {
    const spec = { ...version.spec, sequence: 2, snapshot: { ...version.spec.snapshot, ...snapshot } };
    return outcome(kube.create(FunctionVersions, { metadata: ref(name), spec }, dryRun));
  };
  const newAlias = (name: string, target: string) =>
    outcome(
      kube.create(
        FunctionAliases,
        { metadata: ref(name), spec: { functionName: "safe", version: target } },
        dryRun,
      ),
    );
  const key = { name: "fission-internal-auth" };

  expect(await newVersion({})).toBe("accepted");
  expect(await newVersion({}, "safe-v3")).toContain("<functionName>-v<sequence>");
  expect(await newVersion({ secrets: [{ namespace: "other", name: "db" }] })).toContain("own namespace");
  for (const snapshot of [
    { secrets: [key] },
    { envFrom: [{ secretRef: key }] },
    { env: [{ name: "A", valueFrom: { secretKeyRef: { ...key, key: "k" } } }] },
    { podspec: { containers: [{ name: "c", envFrom: [{ secretRef: key }] }] } },
  ])
    expect(await newVersion(snapshot)).toMatch(/Cladding's (own )?keys/);
  expect(
    await outcome(kube.patch(FunctionVersions, ref("safe-v1"), { spec: { envRuntimeImage: "x" } })),
  ).toContain("a published FunctionVersion is immutable");
  expect(await outcome(setCode("safe-v1-pkg", "other"))).toContain("is immutable");
  expect(await outcome(kube.delete(Packages, ref("safe-v1-pkg")))).toContain("Delete the version");
  expect(await newAlias("prod", "safe-v99")).toBe("accepted");
  expect(await newAlias("safe-v2", "safe-v1")).toContain("the name of a version");
  expect(await newAlias("prod", "other-v1")).toContain("must name a version of");
});

test("a version that an alias names is deleted only with its Function", async () => {
  const tryDelete = (name: string) =>
    outcome(cluster.kubectl(`delete functionversion -n ${namespace} ${name}-v1 --dry-run=server`));
  for (const name of ["first", "second"]) {
    await create(name);
    await publish(kube, ref(name));
    await kube.create(FunctionAliases, {
      metadata: ref(name),
      spec: { functionName: name, version: `${name}-v1` },
    });
    await eventually(async () =>
      expect(await tryDelete(name)).toContain("is still referenced by FunctionAlias"),
    );
  }
  await kube.delete(FunctionAliases, ref("first"));
  await eventually(async () => expect(await tryDelete("first")).toBe("accepted"));
  await kube.delete(Functions, ref("second"));
  await eventually(async () => expect(await kube.get(Packages, ref("second-v1-pkg"))).toBeUndefined());
});

test("a namespace is deleted with a version that an alias names", async () => {
  // This tenant has no pods. Kubernetes deletes nothing else in a namespace until its pods have stopped.
  const metadata = { namespace: "deleted-versions", name: "f" };
  await cluster.tenant(metadata.namespace);
  await kube.create(Packages, { metadata, spec: { environment, deployment: literal("1") } });
  await kube.create(Functions, { metadata, spec: { environment, package: { packageref: { name: "f" } } } });
  expect(await publish(kube, metadata)).toMatchObject({ outcome: "created" });
  await kube.create(FunctionAliases, { metadata, spec: { functionName: "f", version: "f-v1" } });
  await kube.delete(Namespaces, clusterRef(metadata.namespace));
  await eventually(async () =>
    expect(await kube.get(Namespaces, clusterRef(metadata.namespace))).toBeUndefined(),
  );
});

test("a tenant at its budget is told why nothing is published, keeps its last loaded code, and can roll back", async () => {
  const [tenant, path] = ["at-budget", "/at-budget"];
  const [fn, named] = [{ namespace: tenant, name: "f" }, `-n ${tenant} --name f`];
  const file = (answer: string) => files.file(`${answer}.js`, functionReturning(answer));
  const isRefused = (budget: string) =>
    eventually(async () => {
      const spec = { environment, deployment: literal("x") };
      const write = kube.create(Packages, { metadata: { ...fn, name: "more" }, spec }, { dryRun: "All" });
      expect(await outcome(write)).toContain(`its budget ${budget}.`);
    });
  await cluster.tenant(tenant);
  await cluster.environment(tenant);
  await cluster.clad(`fn create ${named} --env node --url ${path} --code`, file("one"));
  await cluster.clad(`fn update ${named} --code`, file("two"));
  // These are the Environment, the Function, its Package, the route, and two versions with their Packages.
  await cluster.clad(`tenant enable -n ${tenant} --objects 8`);
  await isRefused("objects");

  await cluster.clad(`fn update ${named} --code`, file("three"));
  expect(await cluster.waitForReason(Functions, fn, "OverBudget", "Published")).toContain("budget objects");
  expect(await kube.get(Packages, { ...fn, name: "last-loaded-f" })).toBeDefined();

  await cluster.clad(`tenant enable -n ${tenant} --object-bytes 4Ki`);
  await isRefused("objectBytes");
  expect((await cluster.tryClad(`fn update ${named} --code`, file("four"))).stderr).toContain(
    "used up its budget",
  );
  for (const answer of ["two", "one"]) {
    await cluster.clad(`fn rollback ${named}`);
    expect((await cluster.call(path)).text).toBe(answer);
  }
  expect(await listVersions(kube, fn)).toHaveLength(2);
});
