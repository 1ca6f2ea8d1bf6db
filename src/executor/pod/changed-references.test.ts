import { expect, test } from "vitest";
import { recordUpdate, REFERENCE_VERSIONS, REFERENCES_CHANGED_AT } from "./changed-references.ts";

const NOW = "2027-01-01T00:00:00.000Z";
const db = (version?: string, optional = false) => ({
  kind: "Secret" as const,
  name: "db",
  version,
  optional,
});
const record = (version: string, uid = "u") => JSON.stringify({ uid, "Secret/db": version });

function update(recorded: string | undefined, references: ReturnType<typeof db>[], more = {}) {
  const annotations = { ...(recorded && { [REFERENCE_VERSIONS]: recorded }), ...more };
  const metadata = { name: "d", uid: "u", resourceVersion: "1", annotations };
  const result = recordUpdate({ metadata }, references, Date.parse(NOW));
  return result && [result[REFERENCE_VERSIONS], result[REFERENCES_CHANGED_AT]];
}

test.each([
  ["no references need no record", undefined, [], undefined],
  ["the first record is no change", undefined, [db("5")], [record("5"), undefined]],
  ["the same version needs no write", record("5"), [db("5")], undefined],
  ["another version is a change", record("5"), [db("6")], [record("6"), NOW]],
  ["a restore is no change", record("5", "earlier"), [db("2")], [record("2"), undefined]],
  [
    "a required object that is restored late is no change",
    '{"uid":"u"}',
    [db("2")],
    [record("2"), undefined],
  ],
  ["a missing required object keeps its version", record("5"), [db(), db(undefined, true)], undefined],
  ["a deleted optional object is a change", record("5"), [db(undefined, true)], [record(""), NOW]],
  ["a new optional object is a change", record(""), [db("7", true)], [record("7"), NOW]],
  ["a removed reference removes the record", record("5"), [], [null, undefined]],
  ["an edited record is replaced", "[", [db("5")], [record("5"), undefined]],
])("%s", (_, recorded, references, expected) => expect(update(recorded, references)).toEqual(expected));

test("a change is later than the last one, even if the clock is behind", () => {
  const last = { [REFERENCES_CHANGED_AT]: "2027-01-01T00:00:09.000Z" };
  expect(update(record("5"), [db("6")], last)?.[1]).toBe("2027-01-01T00:00:09.001Z");
});
