import { expect, test } from "vitest";
import { functionsIn, loadedAnnotation, revisionIn, type FunctionPod } from "../../api/function-pods.ts";
import { qualifiedName, versionName } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf, type KubeObject, type Ref, type Stored } from "../../kube/objects.ts";
import { deploymentRef } from "../deployment/desired.ts";
import { VersionsInUse } from "./versions-in-use.ts";

const object = (name: string, more: object = {}, metadata: object = {}) =>
  ({
    metadata: { namespace: "shop", name, uid: `uid-${name}`, resourceVersion: "1", ...metadata },
    ...more,
  }) as Stored;

function setUp() {
  const [targets, aliases, pods, deployments] = [0, 1, 2, 3].map(() => new Cache<KubeObject>());
  const podsByFunction = pods!.index((pod) => functionsIn(pod as FunctionPod).map(keyOf));
  const inUse = new VersionsInUse({
    tenants: { tenantOf: (namespace: string) => namespace },
    targets,
    aliases,
    pods,
    deployments,
    podsOfFunction: (ref: Ref) => podsByFunction(keyOf(ref)),
    deploymentsOf: () => [],
  } as never);
  for (const name of ["f", "f:f-v1", "f:f-v2", "f:f-v3"]) targets!.applyWatchEvent(object(name), false);
  const names = () =>
    inUse
      .all()
      .map(({ metadata }) => metadata.name)
      .sort();
  return { targets: targets!, aliases: aliases!, pods: pods!, inUse, names };
}

test("a version is in use while a request waits for it or it has a pod", () => {
  const { pods, inUse, names } = setUp();
  expect(names()).toEqual([]);
  const [first, second] = [new AbortController(), new AbortController()];
  for (const { signal } of [first, second]) inUse.hold({ namespace: "shop", name: "f:f-v1" }, signal);
  first.abort();
  expect(names()).toEqual(["f:f-v1"]);

  const pod = object("pod", {}, { labels: { [Label.functionName]: "f", [Label.functionVersion]: "f-v1" } });
  pods.applyWatchEvent(pod, false);
  second.abort();
  expect(names()).toEqual(["f:f-v1"]);
  pods.applyWatchEvent(pod, true);
  expect(names()).toEqual([]);
});

test("an alias keeps a version in use until its status has moved too, whichever object arrives first", () => {
  const { targets, aliases, names } = setUp();
  const alias = (resolvedVersion: string, resourceVersion: string) =>
    object(
      "prod",
      { spec: { functionName: "f", version: "f-v4" }, status: { resolvedVersion } },
      { resourceVersion },
    );
  aliases.applyWatchEvent(alias("f-v1", "1"), false);
  targets.applyWatchEvent(object("f:f-v4"), false);
  expect(names()).toEqual(["f:f-v1", "f:f-v4"]);
  aliases.applyWatchEvent(alias("f-v4", "2"), false);
  expect(names()).toEqual(["f:f-v4"]);
  targets.applyWatchEvent(object("f:f-v4"), true);
  expect(names()).toEqual([]);
});

test.each(["f", "a-v1", "x".repeat(56), "x".repeat(63)])(
  "a version of %s has valid names that no Function has",
  (fn) => {
    const spec = { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } };
    const version = versionName(fn, 12345);
    const [target, namesake] = [qualifiedName(fn, version), version].map(
      (name) => object(name, { spec }) as Stored<Fn>,
    );

    const { name } = deploymentRef(target!, "shop");
    expect(name).toMatch(/^[a-z][a-z\d-]{0,55}-v12345$/);
    expect(name).not.toBe(deploymentRef(namesake!, "shop").name);

    const annotations = { ...loadedAnnotation(target!, "one"), ...loadedAnnotation(namesake!, "two") };
    const pod = object("pod", {}, { labels: { [Label.shared]: "true" }, annotations }) as FunctionPod;
    for (const key of Object.keys(annotations)) expect(key).toMatch(/^[a-z.]+\/[a-z\d.-]{1,63}$/);
    expect(functionsIn(pod).map((each) => each.name)).toEqual([qualifiedName(fn, version), version]);
    expect([revisionIn(pod, target!), revisionIn(pod, namesake!)]).toEqual(["one", "two"]);
  },
);
