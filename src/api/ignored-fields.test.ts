import { expect, test } from "vitest";
import { runBy } from "../../test/support/deployments.ts";
import { ignoredInEnvironment, ignoredInFunction } from "./ignored-fields.ts";
import type { Environment, Fn } from "./kinds.ts";

const fn = (spec: object): Fn => ({ spec: { environment: {}, package: {}, ...spec } });
const env = (spec: object): Environment => ({ spec: { version: 3, runtime: { image: "node" }, ...spec } });
const podspec = { containers: [{ name: "f", env: [{ name: "A", value: "1" }] }] };

test("what the CLIs write for unset fields is not reported", () => {
  const written = { concurrency: 500, requestsPerPod: 1, resources: { limits: { cpu: "0" } }, secrets: null };
  const strategy = { MinScale: 0, MaxScale: 0, SpecializationTimeout: 120 };
  expect(ignoredInFunction(fn({ ...written, ...runBy("poolmgr", strategy) }))).toBe("");
  expect(ignoredInFunction(fn({ ...written, ...runBy("newdeploy") }))).toBe("");
  expect(ignoredInFunction(fn({ ...written, ...runBy("container"), podspec }))).toBe("");
  const builder = {
    command: "",
    container: { name: "builder", resources: {} },
    podspec: { containers: [{ name: "builder" }] },
  };
  expect(ignoredInEnvironment(env({ version: 1, poolsize: 3, builder }))).toBe("");
});

test("a worker's memory limit is not reported, and its CPU limit is", () => {
  expect(ignoredInFunction(fn({ resources: { limits: { memory: "1Gi" } } }), true)).toBe("");
  expect(ignoredInFunction(fn({ resources: { limits: { cpu: "1" } } }), true)).toContain("resources");
});

test.each([
  ["podspec", { podspec }],
  ["podspec", { podspec, ...runBy("newdeploy") }],
  ["resources", { resources: { limits: { memory: "1Gi" } } }],
  ["MinScale, MaxScale, hpaMetrics", runBy("poolmgr", { hpaMetrics: [{ type: "Pods" }] })],
  ["SpecializationTimeout", runBy("newdeploy", { SpecializationTimeout: 5 })],
  [
    "concurrency, onceOnly, retainPods",
    { concurrency: 2, onceOnly: true, retainPods: 1, ...runBy("newdeploy") },
  ],
  ["environment", { environment: { name: "node" }, podspec, ...runBy("container") }],
  [
    "podspec.readinessGates",
    { podspec: { readinessGates: [{ conditionType: "a" }] }, ...runBy("container") },
  ],
])("a Function's %s is reported", (names, spec) => {
  expect(ignoredInFunction(fn(spec))).toMatch(new RegExp(`^Ignored: ${names} \\([^()]+\\)\\.$`));
});

test.each([
  ["poolsize", { version: 2, poolsize: 5 }],
  ["poolsize", { poolsize: 5, allowedFunctionsPerContainer: "infinite" }],
  ["allowedFunctionsPerContainer", { version: 1, allowedFunctionsPerContainer: "infinite" }],
  ["allowAccessToExternalNetwork", { allowAccessToExternalNetwork: true }],
  ["builder", { version: 1, builder: { image: "builder" } }],
  ["builder", { builder: { command: "make" } }],
  [
    "runtime.podspec.automountServiceAccountToken",
    { runtime: { image: "a", podspec: { automountServiceAccountToken: true } } },
  ],
  ["runtime.podspec.hostUsers", { runtime: { image: "a", podspec: { hostUsers: false } } }],
  [
    "builder.podspec.containers[fetcher].image",
    { builder: { image: "b", podspec: { containers: [{ name: "fetcher", image: "c" }] } } },
  ],
])("an Environment's %s is reported", (name, spec) => {
  expect(ignoredInEnvironment(env(spec)).split(" (")[0]).toBe(`Ignored: ${name}`);
});
