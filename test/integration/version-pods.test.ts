/** Tests that the executor runs each FunctionVersion in pods of its own, and only while something uses it. */

import { beforeAll, describe, expect, test } from "vitest";
import { functionsIn, stateOf } from "../../src/api/function-pods.ts";
import { FunctionAliases, Functions, FunctionVersions, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { Annotation, Label } from "../../src/api/names.ts";
import { publish } from "../../src/api/versions/publish.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { Autoscalers, Deployments, Pods, Secrets, Services } from "../../src/kube/kinds.ts";
import { refOf, selector, type Kind, type KubeObject } from "../../src/kube/objects.ts";
import { functionReading, functionReturning } from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { metricsOf } from "../support/observe.ts";

const { kube } = cluster;
const namespace = "pinned";
const ref = (name: string) => ({ namespace, name });
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });
const podsOf = async (version: string) =>
  (await cluster.pods(namespace, `${Label.functionVersion}=${version}`)).filter(
    (pod) => stateOf(pod) !== "draining",
  );
const container = (value: string) => wordServer("node:22", { env: [{ name: "WORD", value }] });

/** Publishes the Function, and returns the path of a route that is pinned to the new version. */
async function pin(name: string): Promise<string> {
  const version = await eventually(async () => {
    const publication = await publish(kube, ref(name));
    if (publication.outcome === "blocked") throw new Error(publication.condition.message);
    return publication.version.metadata.name;
  });
  const relativeurl = `/${namespace}/pin/${version}`;
  await cluster.route(ref(`pin-${version}`), { relativeurl, functionref: { type: "name", name, version } });
  await cluster.waitForReason(HttpTriggers, ref(`pin-${version}`), "RouteAdmitted");
  return relativeurl;
}

const textAt = async (path: string) => (await cluster.call(path)).text;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  const runtime = { image: "localhost/node-env" };
  await cluster.environment(namespace, "shared", { runtime, allowedFunctionsPerContainer: "infinite" });
});

describe("with a pool", () => {
  test("a version has its own labelled pod, which goes when idle and counts under the function's name", async () => {
    const spec = { idletimeout: 3, retainPods: 1 };
    const live = await cluster.deploy(namespace, "pool", functionReturning("one"), { spec });
    const pinned = await pin("pool");
    await setCode("pool", functionReturning("two"));
    await cluster.waitForResponse(live, "two");

    const { bodies, failures } = await underLoad(cluster.access.router!, pinned, async () => {
      const { uid } = (await kube.get(Functions, ref("pool")))!.metadata;
      await eventually(async () =>
        expect((await podsOf("pool-v1"))[0]?.metadata).toMatchObject({
          labels: { functionName: "pool", functionUid: uid },
          ownerReferences: [{ kind: "Function", uid }],
        }),
      );
      expect(await textAt(live)).toBe("two");
    });
    expect({ bodies, failures }).toEqual({ bodies: ["one"], failures: [] });
    await eventually(async () => expect(await podsOf("pool-v1")).toEqual([]));
    expect(await cluster.servingPods(namespace, "pool")).toHaveLength(1);
    expect((await kube.get(FunctionVersions, ref("pool-v1")))?.status?.conditions ?? []).toEqual([]);

    const series = [...(await metricsOf(cluster, "executor")).keys()].filter((key) =>
      key.includes(namespace),
    );
    expect(series.join()).toContain('function_name="pool"');
    expect(series.join()).not.toContain("pool-v1");
  });

  test("a version gets the present Secret that only it names, and says so in its status once that is missing", async () => {
    const secret = { metadata: ref("word"), stringData: { key: "first" } };
    await kube.create(Secrets, secret);
    const spec = { secrets: [ref("word")], functionTimeout: 4 };
    const live = await cluster.deploy(namespace, "reader", functionReading(`${namespace}/word/key`), {
      spec,
    });
    const pinned = await pin("reader");
    await kube.patch(Functions, ref("reader"), { spec: { secrets: null } });
    await setCode("reader", functionReturning("live"));
    await cluster.waitForResponse(live, "live");

    expect(await textAt(pinned)).toBe("first");
    await kube.patch(Secrets, ref("word"), { stringData: { key: "second" } });
    await cluster.waitForResponse(pinned, "second");

    await kube.delete(Secrets, ref("word"));
    expect(await cluster.waitForReason(FunctionVersions, ref("reader-v1"), "SecretNotFound")).toContain(
      '"word"',
    );
    await eventually(async () => expect(await podsOf("reader-v1")).toEqual([]));
    expect((await cluster.call(pinned)).status).toBeGreaterThanOrEqual(500);
    await kube.create(Secrets, secret);
    await cluster.waitForResponse(pinned, "first");
    await cluster.waitForReason(FunctionVersions, ref("reader-v1"), "Available");
  });

  test("a version that does not load never falls back to other code", async () => {
    const live = await cluster.deploy(namespace, "broken", "module.exports = (");
    const pinned = await pin("broken");
    await setCode("broken", functionReturning("works"));
    await cluster.waitForResponse(live, "works");
    expect((await cluster.call(pinned)).status).toBeGreaterThanOrEqual(500);
    await cluster.waitForReason(FunctionVersions, ref("broken-v1"), "LoadFailed");
  });

  test("a shared pod holds a function, its version, and a function with that version's name", async () => {
    const live = await cluster.deploy(namespace, "many", functionReturning("one"), { env: "shared" });
    const pinned = await pin("many");
    const namesake = await cluster.deploy(namespace, "many-v1", functionReturning("other"), {
      env: "shared",
    });
    await setCode("many", functionReturning("two"));
    await cluster.waitForResponse(live, "two");
    expect([await textAt(pinned), await textAt(namesake), await textAt(live)]).toEqual([
      "one",
      "other",
      "two",
    ]);

    const loaded = async () =>
      (await cluster.pods(namespace, `${Label.shared}=true`)).map((pod) =>
        functionsIn(pod)
          .map(({ name }) => name)
          .sort(),
      );
    expect(await loaded()).toEqual([["many", "many-v1", "many:many-v1"]]);
    await kube.delete(HttpTriggers, ref("pin-many-v1"));
    await kube.delete(FunctionVersions, ref("many-v1"));
    await eventually(async () => expect(await loaded()).toEqual([["many", "many-v1"]]));
  });
});

test.each(["newdeploy", "container"] as const)(
  "a %s version has a Deployment only while it is called or has an alias",
  async (type) => {
    const [name, version] = [type, `${type}-v1`];
    const podspec = type === "container" ? container("one") : undefined;
    const spec = { ...runBy(type), podspec, idletimeout: 3, functionTimeout: 2 };
    const live = await cluster.deploy(namespace, name, functionReturning("one /"), { spec });
    const pinned = await pin(name);
    await (podspec
      ? kube.patch(Functions, ref(name), { spec: { podspec: container("two") } })
      : setCode(name, functionReturning("two /")));
    await cluster.waitForResponse(live, "two /");
    const own = ref(`version-${version}`);
    const objects = async () =>
      (
        await Promise.all([kube.get(Deployments, own), kube.get(Services, own), kube.get(Autoscalers, own)])
      ).filter(Boolean);
    expect(await objects()).toEqual([]);

    expect(await textAt(pinned)).toBe("one /");
    await eventually(async () => expect([await objects(), await podsOf(version)]).toEqual([[], []]));

    await kube.create(FunctionAliases, { metadata: ref(name), spec: { functionName: name, version } });
    await eventually(async () => expect((await podsOf(version)).map(stateOf)).toEqual(["serving"]));
    await eventually(async () => expect(await objects()).toHaveLength(3));
    expect((await kube.get(Deployments, own))?.metadata.ownerReferences).toMatchObject([
      { kind: "FunctionVersion", name: version },
    ]);
    // Overlapping selectors would stop both autoscalers, and the Service would reach the wrong code.
    const ofLive = (await kube.get(Deployments, ref(`${type}-${name}`)))!.spec!.selector.matchLabels!;
    expect(await cluster.pods(namespace, `${selector(ofLive)},${Label.functionVersion}`)).toEqual([]);

    const before = (await podsOf(version)).map(({ metadata }) => metadata.uid);
    await kube.patch(Functions, ref(name), { metadata: { labels: { commit: "abc" } } });
    await sleepOrAbort(5000);
    expect((await podsOf(version)).map(({ metadata }) => metadata.uid)).toEqual(before);
    expect([await textAt(pinned), await textAt(live)]).toEqual(["one /", "two /"]);

    await kube.delete(FunctionAliases, ref(name));
    await eventually(async () => expect(await objects()).toEqual([]));
    await kube.delete(Functions, ref(name));
  },
);

test("a version's Deployment waits for a restore that brings its Function and version later, with new UIDs", async () => {
  await cluster.deploy(namespace, "original", functionReturning("one"), { spec: runBy("newdeploy") });
  await pin("original");
  const alias = { metadata: ref("original"), spec: { functionName: "original", version: "original-v1" } };
  await kube.create(FunctionAliases, alias);
  await eventually(async () => expect((await podsOf("original-v1")).map(stateOf)).toEqual(["serving"]));

  // The backup gets other names, because this executor has seen the original Function.
  const backup: [Kind, string][] = [
    [Deployments, "version-original-v1"],
    [FunctionAliases, "original"],
    [Packages, "original-v1-pkg"],
    [FunctionVersions, "original-v1"],
    [Packages, "original"],
    [Functions, "original"],
  ];
  const objects = await Promise.all(
    backup.map(async ([kind, name]) => ({ kind, saved: (await kube.get(kind, ref(name)))! })),
  );
  await kube.delete(Functions, ref("original"));
  for (const { kind, saved } of objects) {
    const { name, labels, annotations } = saved.metadata;
    const object = JSON.stringify({
      ...saved,
      metadata: { namespace, name, labels, annotations },
      status: undefined,
    });
    await kube.create(kind, JSON.parse(object.replaceAll("original", "restored")) as KubeObject);
    await sleepOrAbort(300);
    expect(await kube.get(Deployments, ref("version-restored-v1"))).toBeDefined();
  }

  const { uid } = (await kube.get(FunctionVersions, ref("restored-v1")))!.metadata;
  await eventually(async () =>
    expect((await kube.get(Deployments, ref("version-restored-v1")))?.metadata.ownerReferences).toMatchObject(
      [{ uid }],
    ),
  );
  const functionref = { type: "name", name: "restored", version: "restored-v1" } as const;
  await cluster.route(ref("restored"), { relativeurl: `/${namespace}/restored`, functionref });
  await cluster.waitForResponse(`/${namespace}/restored`, "one");
  await kube.delete(Functions, ref("restored"));
  await eventually(async () =>
    expect(await kube.get(Deployments, ref("version-restored-v1"))).toBeUndefined(),
  );
});

test("the annotation that clad upgrade cycle sets replaces a version's pod, and no request fails", async () => {
  await cluster.deploy(namespace, "cycled", functionReturning("one"));
  const load = await underLoad(cluster.access.router!, await pin("cycled"), async () => {
    const [pod] = await cluster.recordedPods(namespace, "cycled");
    await kube.patch(Pods, refOf(pod!), { metadata: { annotations: { [Annotation.replace]: "now" } } });
    await eventually(async () => expect(await kube.get(Pods, refOf(pod!))).toBeUndefined());
  });
  expect(load).toMatchObject({ bodies: ["one"], failures: [] });
});

test("a version's pod counts toward the tenant's budget", async () => {
  // The pods of earlier tests would count too.
  for (const fn of (await kube.list(Functions, { namespace })).items) await kube.delete(Functions, refOf(fn));
  await eventually(async () => expect((await cluster.pods(namespace)).flatMap(functionsIn)).toEqual([]));
  await cluster.changeTenant(namespace, { budget: { functionPods: 1 } });
  const live = await cluster.deploy(namespace, "capped", functionReturning("one"));
  const pinned = await pin("capped");
  await cluster.waitForResponse(pinned, "one");
  // The budget has room only for the version's pod, which stays because it is the one in use.
  const isRefused = async () =>
    expect((await cluster.waitForResponse(live, 429)).text).toContain("budget_exceeded");
  expect((await underLoad(cluster.access.router!, pinned, isRefused, 1)).failures).toEqual([]);
});
