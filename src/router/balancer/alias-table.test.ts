import { expect, test, vi } from "vitest";
import { FunctionAliases, Functions, FunctionVersions, type FunctionAlias } from "../../api/kinds.ts";
import { TargetResolver } from "../../component/target-resolver.ts";
import { Cache } from "../../kube/cache.ts";
import type { Stored } from "../../kube/objects.ts";
import { transformFunction } from "../transforms.ts";
import { AliasTable, pickVersion } from "./alias-table.ts";

const at = (name: string) => ({ namespace: "a", name });
const SPEC = { environment: {}, package: {} };

/** Returns a table over caches that the test fills. */
function setUp() {
  type Transform = (object: object) => Stored;
  const informers = new Map<unknown, Cache<Stored> & { transform: Transform }>();
  const informerFor = (kind: unknown, transform: Transform) =>
    informers.set(kind, Object.assign(new Cache<Stored>(), { transform })).get(kind);
  const resolver = new TargetResolver({ tenants: { informerFor } } as never, transformFunction);
  const onMove = vi.fn();
  const table = new AliasTable(resolver, onMove);
  let resourceVersion = 0;
  const put = (kind: unknown, name: string, object: object, deleted = false) => {
    const metadata = { ...at(name), uid: name, resourceVersion: `${++resourceVersion}` };
    informers.get(kind)!.applyWatchEvent(informers.get(kind)!.transform({ metadata, ...object }), deleted);
  };
  return {
    resolver,
    table,
    onMove,
    put,
    fn: (name = "f") => put(Functions, name, { spec: SPEC }),
    version: (name: string, deleted = false, snapshot: object = SPEC) =>
      put(FunctionVersions, name, { spec: { functionName: name[0], snapshot } }, deleted),
    alias: (spec: Partial<FunctionAlias["spec"]>, status?: FunctionAlias["status"], name = "prod") =>
      put(FunctionAliases, name, { spec: { functionName: "f", ...spec }, status }),
    served: (name = "f:prod") => table.get(at(name))?.targets,
  };
}

function withTwoVersions() {
  const world = setUp();
  world.fn();
  for (const name of ["f-v1", "f-v2"]) world.version(name);
  return world;
}

test.each(["fva", "fav", "vfa", "vaf", "afv", "avf"])(
  "an alias is served once all objects exist, in the order %s",
  (order) => {
    const { fn, version, alias, served } = setUp();
    const steps = { f: fn, v: () => version("f-v1"), a: () => alias({ version: "f-v1" }) };
    for (const step of order) {
      expect(served()).toBeUndefined();
      steps[step as "f"]();
    }
    expect(served()).toEqual({ version: "f-v1" });
  },
);

test("the status decides, and the spec applies only when the status's version is deleted", () => {
  const { alias, version, served, onMove } = withTwoVersions();
  alias({ version: "f-v2" }, { resolvedVersion: "f-v1" });
  expect(served()).toEqual({ version: "f-v1" });
  version("f-v1", true);
  expect(served()).toEqual({ version: "f-v2" });
  expect(onMove.mock.calls).toMatchObject([[{ primary: at("f:f-v1") }]]);
  version("f-v2", true);
  expect(served()).toBeUndefined();
});

test.each([0, 1, 30, 99, 100])("the weight %i gives the primary version that share", (weight) => {
  const { alias, table } = withTwoVersions();
  alias({ version: "f-v1", secondaryVersion: "f-v2", weight });
  const picks = Array.from({ length: 100 }, (_, i) => pickVersion(table.get(at("f:prod"))!, (i + 0.5) / 100));
  expect(picks.filter(({ name }) => name === "f:f-v1")).toHaveLength(weight);
});

test("a canary's counts are kept until the split changes", () => {
  const { alias, table } = withTwoVersions();
  const counts = () => table.named(at("prod"))!.canaryStats!.counts["f-v2"]!;
  const status = { resolvedVersion: "f-v1", resolvedSecondaryVersion: "f-v2", resolvedWeight: 80 };
  alias({ version: "f-v1", secondaryVersion: "f-v2", weight: 80 }, status);
  counts().calls++;
  alias({ version: "f-v1", secondaryVersion: "f-v2", weight: 60 }, status);
  expect(counts().calls).toBe(1);
  alias({ version: "f-v1", secondaryVersion: "f-v2", weight: 60 }, { ...status, resolvedWeight: 60 });
  expect(counts().calls).toBe(0);
});

test("an alias serves only its own function, and never stands in for a version", () => {
  const { alias, fn, version, served, resolver } = withTwoVersions();
  fn("g");
  version("g-v1");
  alias({ version: "f-v1" });
  alias({ functionName: "g", version: "g-v1" }, { resolvedVersion: "f-v1" });
  expect([served("f:prod"), served("g:prod")]).toEqual([undefined, { version: "g-v1" }]);
  expect(resolver.missingCondition(at("f:prod"))?.reason).toBe("AliasOfOtherFunction");
  alias({ version: "f-v1" }, undefined, "f-v7");
  expect(served("f:f-v7")).toBeUndefined();
});

test.each([
  [{ version: "f-v9" }, "VersionNotFound"],
  [{ version: "f-v1", secondaryVersion: "f-v9", weight: 50 }, "VersionNotFound"],
  [{ version: "f-v1", secondaryVersion: "f-v9", weight: 100 }, undefined],
  [{ packageDigest: "sha256:0" }, "AliasNotResolved"],
])("an alias with the spec %j has the problem %s", (spec, reason) => {
  const { alias, resolver } = withTwoVersions();
  alias(spec);
  expect(resolver.missingCondition(at("f:prod"))?.reason).toBe(reason);
});

test("a large version is kept small, with its own limits", () => {
  const { version, resolver } = withTwoVersions();
  version("f-v3", false, { ...SPEC, functionTimeout: 7, env: [{ name: "A", value: "x".repeat(10_000) }] });
  expect(JSON.stringify(resolver.versions.get(at("f-v3"))).length).toBeLessThan(500);
  expect(resolver.get(at("f:f-v3"))?.spec.functionTimeout).toBe(7);
});

test("a new version causes work only for the aliases that name it", () => {
  const { alias, version, resolver, served } = withTwoVersions();
  for (let i = 0; i < 50; i++) alias({ version: "f-v1" }, undefined, `other-${i}`);
  alias({ version: "f-v3" });
  const targetsOf = vi.spyOn(resolver, "targetsOf");
  version("f-v3");
  expect(served()).toEqual({ version: "f-v3" });
  expect(targetsOf).toHaveBeenCalledTimes(1);
});

test("a write to a Function that changes nothing for its versions causes no work for them", () => {
  const { fn, resolver } = withTwoVersions();
  const changed: string[] = [];
  resolver.onChange(({ object, previous }) => previous && changed.push(object.metadata.name));
  fn();
  expect(changed).toEqual(["f"]);
});

test.each([
  [
    "another tool first",
    [
      ["Composite", "x", "x"],
      ["Function", "f", "f"],
    ],
    true,
  ],
  ["only another tool", [["Composite", "x", "x"]], true],
  [
    "an earlier Function of that name",
    [
      ["Composite", "x", "x"],
      ["Function", "f", "old"],
    ],
    false,
  ],
])("whether an alias is served whose owners are %s", (_, owners, isServed) => {
  const { put, served } = withTwoVersions();
  const ownerReferences = owners.map(([kind, name, uid]) => ({
    apiVersion: "fission.io/v1",
    kind,
    name,
    uid,
  }));
  const metadata = { ...at("prod"), uid: "prod", resourceVersion: "9", ownerReferences };
  put(FunctionAliases, "prod", { metadata, spec: { functionName: "f", version: "f-v1" } });
  expect(served() !== undefined).toBe(isServed);
});
