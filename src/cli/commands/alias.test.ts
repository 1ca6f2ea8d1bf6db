import { expect, test } from "vitest";
import { applyTarget } from "./alias.ts";

const split = { version: "f-v1", weight: 90, secondaryVersion: "f-v2" };

function specAfter(before: object, flags: Parameters<typeof applyTarget>[1]) {
  const alias = { spec: { functionName: "f", ...before } };
  applyTarget(alias, flags);
  return { ...alias.spec, functionName: undefined };
}

test.each([
  ["a number names a version", {}, { version: "v3" }, { version: "f-v3" }],
  ["a version replaces a digest", { packageDigest: "sha256:a" }, { version: "3" }, { version: "f-v3" }],
  [
    "a digest replaces a version",
    { version: "f-v1" },
    { "package-digest": "sha256:a" },
    { packageDigest: "sha256:a" },
  ],
  ["a weight of 0 is kept", split, { weight: 0 }, { ...split, weight: 0 }],
  ["moving to the secondary version ends the split", split, { version: "2" }, { version: "f-v2" }],
  ["moving to another version keeps it", split, { version: "3" }, { ...split, version: "f-v3" }],
  ["--clear-weight ends it", split, { "clear-weight": true }, { version: "f-v1" }],
])("%s", (_title, before, flags, after) => {
  expect(specAfter(before, flags)).toEqual(after);
});

test.each([
  [{ version: "1", "package-digest": "sha256:a" }, "not both"],
  [{ weight: 50 }, "needs both"],
  [{ "secondary-version": "2" }, "needs both"],
  [{ weight: 101, "secondary-version": "2" }, "100 or less"],
  [{ weight: 5, "clear-weight": true }, "Leave out"],
])("%j is refused", (flags, message) => {
  expect(() => specAfter({ version: "f-v1" }, flags)).toThrow(message);
});
