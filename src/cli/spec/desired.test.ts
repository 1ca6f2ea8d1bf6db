import { expect, test } from "vitest";
import { Packages, type Package } from "../../api/kinds.ts";
import { markBuilt } from "../../api/packages.ts";
import type { Stored } from "../../kube/objects.ts";
import { desiredObject, matchesSpec } from "./desired.ts";

const owner = { name: "shop", uid: "1", origin: "here" };
const BUILD = { url: markBuilt("http://storagesvc.cladding/v1/archive?id=a", "inputs") };
const [ONE, TWO] = [{ literal: "b25l" }, { literal: "dHdv" }];

function applied(spec: Partial<Package["spec"]>, stored?: Stored<Package>, labels?: Record<string, string>) {
  const object = {
    metadata: { namespace: "team", name: "cart", labels },
    spec: { environment: { name: "node" }, ...spec },
  };
  return desiredObject(
    { kind: Packages, object, source: { file: "", lineOf: () => 1 } },
    stored,
    owner,
  ) as Stored<Package>;
}

const built = (pkg: Stored<Package>): Stored<Package> => ({
  ...pkg,
  spec: { ...pkg.spec, deployment: BUILD },
  status: { buildstatus: "succeeded" },
});

test.each([
  ["a source that has been built", { source: ONE }, { source: ONE }, BUILD, true],
  ["a changed source keeps the last build meanwhile", { source: ONE }, { source: TWO }, BUILD, false],
  [
    "a deployment that a build has replaced",
    { source: ONE, deployment: ONE },
    { source: ONE, deployment: ONE },
    BUILD,
    true,
  ],
  [
    "a changed deployment replaces a build",
    { source: ONE, deployment: ONE },
    { source: ONE, deployment: TWO },
    TWO,
    false,
  ],
  ["a deployment in place of the source", { source: ONE }, { deployment: TWO }, TWO, false],
])("%s", (_, first, second, deployment, isUnchanged) => {
  const stored = built(applied(first));
  const desired = applied(second, stored);
  expect(desired.spec.deployment).toEqual(deployment);
  expect(matchesSpec(Packages, desired, stored)).toBe(isUnchanged);
});

test("removing the deployment archive from the file lets the source be built", () => {
  const stored: Stored<Package> = {
    ...applied({ source: ONE, deployment: TWO }),
    status: { buildstatus: "none" },
  };
  expect(applied({ source: ONE }, stored).spec.deployment).toBeUndefined();
});

test("a label removed from the file is deleted, and other writers' labels and finalizers are kept", () => {
  const stored = applied({ deployment: ONE }, undefined, { old: "1", kept: "1" });
  Object.assign(stored.metadata, { labels: { ...stored.metadata.labels, theirs: "1" }, finalizers: ["a/b"] });
  expect(matchesSpec(Packages, applied({ deployment: ONE }, stored, { old: "1", kept: "1" }), stored)).toBe(
    true,
  );
  const { metadata } = applied({ deployment: ONE }, stored, { kept: "2" });
  expect([metadata.labels, metadata.finalizers]).toEqual([{ kept: "2", theirs: "1" }, ["a/b"]]);
});

test("what Fission has applied from the same specs is left as it is", () => {
  const metadata = {
    namespace: "team",
    name: "cart",
    uid: "",
    resourceVersion: "1",
    annotations: { "fission-name": "shop", "fission-uid": "1" },
  };
  const spec = {
    environment: { name: "node" },
    source: { checksum: {} },
    deployment: { ...ONE, checksum: {} },
  };
  expect(matchesSpec(Packages, applied({ deployment: ONE }, { metadata, spec }), { metadata, spec })).toBe(
    true,
  );
});
