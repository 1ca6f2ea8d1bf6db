import { expect, test } from "vitest";
import { settings } from "../../../test/support/pod-settings.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import { deploymentRef, desiredDeployment } from "./desired.ts";
import { desiredReplicas, type ReplicaDemand } from "./replicas.ts";

const stored = (name: string) => ({ namespace: "ns", name, uid: name, resourceVersion: "1" });

function fn(ExecutorType: "newdeploy" | "container", spec: Partial<Fn["spec"]> = {}, name = "f") {
  const InvokeStrategy = { ExecutionStrategy: { ExecutorType, MinScale: 0, MaxScale: 5 } };
  return { metadata: stored(name), spec: { environment: {}, package: {}, InvokeStrategy, ...spec } };
}

function templateOf(function_: ReturnType<typeof fn>, runtime?: Environment["spec"]["runtime"]) {
  const resolved = { fn: function_, revision: "r" };
  const env = runtime && { metadata: stored("node"), spec: { version: 3, runtime } };
  return desiredDeployment(env ? { ...resolved, env } : resolved, "ns", undefined, settings).spec!.template;
}

test("long names stay distinct, and short enough for a Service", () => {
  const [a, b] = ["a", "b"].map((end) => deploymentRef(fn("newdeploy", {}, "x".repeat(62) + end), "ns").name);
  expect([a!.length, a === b]).toEqual([63, false]);
});

test("a newdeploy pod outlasts its longest request, and has only Cladding's startup probe", () => {
  const container = { name: "", startupProbe: { exec: { command: ["true"] } } };
  const { spec } = templateOf(fn("newdeploy", { functionTimeout: 300 }), { image: "node", container });
  expect(spec!.terminationGracePeriodSeconds).toBe(302);
  expect(Object.keys(spec!.containers[0]!.startupProbe!)).not.toContain("exec");
});

test("a container function serves from the container with its name, and keeps its own hook", () => {
  const lifecycle = { preStop: { exec: { command: ["drain"] } } };
  const ports = [{ containerPort: 9090 }, { name: "http-env", containerPort: 80 }];
  const containers = [{ name: "proxy" }, { name: "f", ports, lifecycle }];
  const { metadata, spec } = templateOf(fn("container", { podspec: { containers } }));
  expect(spec!.containers.map(({ name }) => name)).toEqual(["f", "proxy"]);
  expect([metadata!.annotations!["cladding.dev/port"], spec!.containers[0]!.lifecycle]).toEqual([
    "80",
    lifecycle,
  ]);
});

test.each([
  [undefined, 62],
  [10, 10],
  [0, undefined],
])("with a grace period of %s, a container waits %s s before it is stopped", (grace, seconds) => {
  const podspec = { terminationGracePeriodSeconds: grace, containers: [{ name: "f" }] };
  expect(
    templateOf(fn("container", { podspec })).spec!.containers[0]!.lifecycle?.preStop?.sleep?.seconds,
  ).toBe(seconds);
});

test.each<[string, Partial<ReplicaDemand>, number, number]>([
  ["leaves the autoscaler's choice", { replicas: 3 }, 3, 5],
  ["goes up from zero", { replicas: 0, isWanted: true }, 1, 5],
  ["goes to zero when idle", { replicas: 3, isIdle: true }, 0, 5],
  ["stays above zero for a waiting request", { replicas: 1, isIdle: true, isWanted: true }, 1, 5],
  ["grows only into the budget", { replicas: 1, share: 4, pooled: 2 }, 1, 2],
  ["does not shrink for pooled pods", { replicas: 3, share: 4, pooled: 2 }, 3, 3],
  ["shrinks with the budget", { replicas: 3, share: 2 }, 2, 2],
  ["cannot leave zero without budget", { replicas: 0, isWanted: true, share: 2, pooled: 2 }, 0, 0],
])("the scale %s", (_, demand, replicas, max) => {
  const usual = { replicas: 1, isWanted: false, isIdle: false, share: Infinity, pooled: 0 };
  expect(desiredReplicas(fn("newdeploy"), { ...usual, ...demand })).toMatchObject({ replicas, max });
});

test("the operator's patch gives a container function no fetcher, and no hook longer than its grace period", () => {
  const podSpecPatch = {
    terminationGracePeriodSeconds: 30,
    containers: [{ name: "fetcher", resources: {} }],
  };
  const resolved = { fn: fn("container", { podspec: { containers: [{ name: "f" }] } }), revision: "r" };
  const { containers } = desiredDeployment(resolved, "ns", undefined, { ...settings, podSpecPatch }).spec!
    .template.spec!;
  expect(containers).toMatchObject([{ name: "f", lifecycle: { preStop: { sleep: { seconds: 30 } } } }]);
});

test.each([
  ["cpu", 1],
  ["memory", 3],
])("idle with a MinScale of 1 and a metric of %s, three replicas become %i", (name, replicas) => {
  const spec = {
    InvokeStrategy: { ExecutionStrategy: { MinScale: 1, MaxScale: 5, hpaMetrics: [{ resource: { name } }] } },
  };
  const idle = { replicas: 3, isWanted: false, isIdle: true, share: Infinity, pooled: 0 };
  expect(desiredReplicas(fn("newdeploy", spec), idle).replicas).toBe(replicas);
});
