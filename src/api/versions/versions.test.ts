import fc from "fast-check";
import { expect, test } from "vitest";
import { sha256 } from "../../base/data.ts";
import { DEV_ANNOTATION } from "../code-origin.ts";
import type { Fn } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { codeIn, effectiveSpec, settingsHashOf } from "./content.ts";
import { fallbackVersion, liveVersion, rollbackTarget, type Version } from "./history.ts";
import { expiredVersions, type VersionUsers } from "./retention.ts";

const spec: Fn["spec"] = { environment: { name: "node" }, package: { packageref: { name: "p" } } };
const MARKS = {
  "+": [Annotation.loaded, "true"],
  "!": [Annotation.loaded, "false"],
  "<": [Annotation.rolledBack, "true"],
  "~": [DEV_ANNOTATION, "true"],
};

/** Each word is a version: a letter for its code, and then its marks. */
const history = (text: string) =>
  text.split(" ").map(([code, ...marks], i) => ({
    metadata: {
      name: `f-v${i + 1}`,
      annotations: Object.fromEntries(marks.map((mark) => MARKS[mark as keyof typeof MARKS])),
    },
    spec: { functionName: "f", sequence: i + 1, packageDigest: code, snapshot: spec },
  })) as Version[];
const running = (versions: Version[], digest: string) =>
  liveVersion(versions, { digest, settings: settingsHashOf(spec) });

test.each([
  ["a deploy", "a+ b+", "b", [2, 1, 2]],
  ["a first version", "a+", "a", [1, undefined, 1]],
  ["a rollback", "a+ b+ c+<", "b", [2, 1, 2]],
  ["a deploy that fails after a rollback", "a+ b+< c!", "c", [3, 1, 1]],
  ["a deploy of what was rolled back", "a+ b+< c+<", "c", [3, 1, 1]],
  ["a deploy of older code, which needs a new version", "a+ b+", "a", [undefined, 2, 2]],
  ["a version that failed to load", "a+ b! c+", "c", [3, 1, 3]],
  ["a version that was never tried", "a+ b c!", "c", [3, 2, 1]],
  ["two versions with the same content", "a+ b+ b+", "b", [3, 1, 3]],
])("the live version, the rollback target and the fallback after %s", (_, text, code, expected) => {
  const versions = history(text);
  const live = running(versions, code);
  const found = [live, rollbackTarget(versions, live), fallbackVersion(versions)];
  expect(found.map((version) => version?.spec.sequence)).toEqual(expected);
});

const NO_USERS = { aliases: [], triggers: [], canaries: [] };
const alias = (spec: object, status = {}) => ({
  aliases: [{ spec: { functionName: "f", ...spec }, status }],
});

test.each<[string, string, string, object, number[]]>([
  ["the newest two", "a+ b+ c+ d+", "d", {}, [1, 2]],
  ["the fallback", "a+ b+ c! d!", "d", {}, [1]],
  ["the live version and the one before it", "a+ b+ c+ d+< e+<", "c", {}, [1]],
  [
    "a trigger's version",
    "a+ b+ c+ d+",
    "d",
    { triggers: [{ spec: { functionref: { version: "f-v1" } } }] },
    [2],
  ],
  ["a canary's versions", "a+ b+ c+ d+", "d", { canaries: [{ spec: { oldfunction: "f-v2" } }] }, [1]],
  ["both versions of a split", "a+ b+ c+ d+", "d", alias({ version: "f-v1", secondaryVersion: "f-v2" }), []],
  ["an alias's digest", "a+ b+ c+ d+", "d", alias({ packageDigest: "b" }), [1]],
  ["what routers still use", "a+ b+ c+ d+", "d", alias({}, { resolvedVersion: "f-v1" }), [2]],
  [
    "an alias's rollback target",
    "a+ b+ c+ d+",
    "d",
    alias({}, { history: [{ version: "f-v1" }, { version: "f-v2" }] }),
    [1],
  ],
  ["releases, however often clad dev deploys", "a+ b+ c+~ d+~ e!~ f!~", "f", {}, [3, 5]],
])("retention keeps %s", (_, text, code, users, expected) => {
  const versions = history(text);
  const options = {
    retain: 2,
    live: running(versions, code),
    users: { ...NO_USERS, ...users } as VersionUsers,
  };
  expect(expiredVersions(versions, options).map(({ spec }) => spec.sequence)).toEqual(expected);
});

test("deleting the expired versions changes neither the live version, the rollback target nor the fallback", () => {
  const word = fc.tuple(fc.constantFrom(..."abc"), fc.constantFrom("", "+", "!"), fc.constantFrom("", "<"));
  const property = fc.property(fc.array(word, { minLength: 1 }), fc.constantFrom(..."abc"), (words, code) => {
    const all = history(words.map((each) => each.join("")).join(" "));
    const decisions = (versions: Version[]) => {
      const live = running(versions, code);
      return [live, rollbackTarget(versions, live), fallbackVersion(versions)];
    };
    const expired = expiredVersions(all, { retain: 2, live: running(all, code), users: NO_USERS });
    expect(decisions(all.filter((version) => !expired.includes(version)))).toEqual(decisions(all));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test.each<[object, boolean]>([
  [{ secrets: null, resources: {}, onceOnly: false, functionTimeout: 0 }, true],
  [
    {
      environment: { name: "node", namespace: "shop" },
      package: { packageref: { name: "q", resourceversion: "9" } },
    },
    true,
  ],
  [{ idletimeout: 5, provisionedConcurrency: { target: 2 }, versioning: { mode: "manual" } }, true],
  [{ streaming: {} }, false],
  [{ env: [{ name: "A", value: "" }] }, false],
  [{ package: { functionName: "other" } }, false],
  [{ InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } }, false],
])("the settings with %j are the same: %s", (change, isSame) => {
  const changed = { ...spec, ...change };
  expect(settingsHashOf(changed) === settingsHashOf(spec)).toBe(isSame);
  expect(settingsHashOf(effectiveSpec(changed))).toBe(settingsHashOf(changed));
});

test("a digest is the one that Fission computes, and unpinned code changes with the resourceversion", () => {
  const codeOf = (deployment: object, resourceversion = "1") =>
    codeIn(
      { spec: { ...spec, package: { packageref: { resourceversion } } } },
      { spec: { environment: {}, deployment } },
    );
  expect(codeOf({ literal: btoa("code") }).digest).toBe(`sha256:${sha256("code")}`);
  expect(codeOf({ url: "u", checksum: { sum: "ab" } }, "2")).toEqual({ digest: "sha256:ab" });
  expect(codeOf({ url: "u" }).isUnpinned).toBe(true);
  expect(codeOf({ url: "u" }).digest).not.toBe(codeOf({ url: "u" }, "2").digest);
});
