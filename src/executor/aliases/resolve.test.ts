import { describe, expect, test } from "vitest";
import type { Fn, FunctionAlias, FunctionVersion } from "../../api/kinds.ts";
import type { Stored } from "../../kube/objects.ts";
import { HISTORY_ANNOTATION, historyOf, metadataPatch } from "./metadata.ts";
import { currentTargets, movedFields, resolveAlias } from "./resolve.ts";

const alias = (spec: object, more: { metadata?: object; status?: object } = {}) =>
  ({ metadata: { namespace: "ns" }, spec: { functionName: "f", ...spec }, ...more }) as Stored<FunctionAlias>;
const entry = (version: string) => ({ version, switchedAt: "2027-01-04T12:00:00Z" });
const VERSIONS = Object.entries({ 2: "a", 9: "b", 10: "a" }).map(([sequence, packageDigest]) => ({
  metadata: { name: `f-v${sequence}` },
  spec: { sequence: Number(sequence), packageDigest },
})) as Stored<FunctionVersion>[];

test.each<[object, object | string]>([
  [{ version: "f-v2" }, { version: "f-v2" }],
  [{ packageDigest: "a" }, { version: "f-v10" }],
  [
    { packageDigest: "b", secondaryVersion: "f-v2", weight: 0 },
    { version: "f-v9", secondaryVersion: "f-v2", weight: 0 },
  ],
  [{ packageDigest: "b", secondaryVersion: "f-v9", weight: 50 }, { version: "f-v9" }],
  [{ version: "f-v2", secondaryVersion: "f-v9" }, { version: "f-v2" }],
  [{ version: "g-v2" }, "VersionNotFound"],
  [{ version: "f-v2", secondaryVersion: "f-v3", weight: 50 }, "VersionNotFound"],
  [{ packageDigest: "c" }, "DigestUnmatched"],
])("%j resolves to %j", (spec, expected) => {
  const resolution = resolveAlias(alias(spec), VERSIONS);
  expect(resolution.ok ? resolution.value : resolution.condition.reason).toEqual(expected);
});

test("the status of an alias that now names another Function is not used", () => {
  const changed = alias({}, { status: { resolvedVersion: "g-v1", history: [entry("g-v2")] } });
  expect([currentTargets(changed), historyOf(changed)]).toEqual([undefined, []]);
});

test("the history has the last ten versions, oldest first", () => {
  let moving = alias({});
  for (let i = 1; i <= 13; i++)
    moving = alias({}, { status: movedFields(moving, { version: `f-v${i}` }, historyOf(moving), undefined) });
  expect(historyOf(moving).map(({ version }) => Number(version.slice(3)))).toEqual([
    3, 4, 5, 6, 7, 8, 9, 10, 11, 12,
  ]);
});

test.each(["", "{", "null", '[{"version":1}]', '[{"version":"f-v1","switchedAt":"yesterday"}]'])(
  "a damaged copy of the history (%s) counts as none",
  (text) =>
    expect(historyOf(alias({}, { metadata: { annotations: { [HISTORY_ANNOTATION]: text } } }))).toEqual([]),
);

describe("the owners of an alias", () => {
  const fn = { metadata: { name: "f", uid: "new" } } as Stored<Fn>;
  const owner = (name: string, uid: string) => ({ apiVersion: "fission.io/v1", kind: "Function", name, uid });
  const tool = { apiVersion: "example.org/v1", kind: "App", name: "f", uid: "app", controller: true };

  test.each<[string, object[], object[] | undefined]>([
    ["get the Function", [], [owner("f", "new")]],
    ["keep another tool's owner", [tool], [owner("f", "new"), tool]],
    ["lose a Function that the alias no longer names", [owner("g", "g")], [owner("f", "new")]],
    ["stay if they are right", [tool, owner("f", "new")], undefined],
    ["stay if a deleted Function is the owner", [owner("f", "old")], undefined],
  ])("%s", (_, ownerReferences, expected) => {
    const metadata = { labels: { "fission.io/function-name": "f" }, ownerReferences };
    expect(metadataPatch(alias({}, { metadata }), fn)).toEqual(
      expected && expect.objectContaining({ ownerReferences: expected }),
    );
  });
});
