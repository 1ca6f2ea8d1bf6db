import { expect, test } from "vitest";
import { range } from "../../../test/support/load.ts";
import type { ArchiveEntry } from "../../api/ledger-records.ts";
import { archiveNamesIn } from "../ids.ts";
import { nextArchiveRecord, MAX_ENTRIES, UPLOAD_GRACE_MS, type ObservedArchives } from "./policy.ts";

const NOW = 10 * UPLOAD_GRACE_MS;
const entry = (state: ArchiveEntry["state"], at = 0, uid = "current"): ArchiveEntry => ({ state, at, uid });
const UNUSED: ObservedArchives = {
  now: NOW,
  uid: "current",
  stored: ["x"],
  used: new Set(),
  usedElsewhere: new Set(),
};
const [used, usedElsewhere, stored] = [new Set(["x"]), new Set(["x"]), []];

test.each<[string, ArchiveEntry | undefined, Partial<ObservedArchives>, ArchiveEntry | undefined]>([
  ["was never seen in use is left alone", undefined, {}, undefined],
  ["is referenced for the first time is recorded", undefined, { used }, entry("used", NOW)],
  ["is still referenced causes no write", entry("used"), { used }, entry("used")],
  ["has lost its last Package enters quarantine", entry("used"), {}, entry("quarantined", NOW)],
  ["is in quarantine keeps its date", entry("quarantined", 5), {}, entry("quarantined", 5)],
  ["is referenced again leaves quarantine", entry("quarantined"), { used }, entry("used", NOW)],
  [
    "is referenced in another namespace leaves quarantine",
    entry("quarantined"),
    { usedElsewhere },
    entry("used", NOW),
  ],
  ["only another namespace ever referenced is left alone", undefined, { usedElsewhere }, undefined],
  ["was just uploaded waits for its Package", entry("uploaded", NOW - 1), {}, entry("uploaded", NOW - 1)],
  [
    "was uploaded after the listing is not forgotten",
    entry("uploaded", NOW),
    { stored },
    entry("uploaded", NOW),
  ],
  ["never got a Package enters quarantine", entry("uploaded"), {}, entry("quarantined", NOW)],
  ["was used before a restore is left alone", entry("used", 0, "earlier"), {}, undefined],
  ["was in quarantine before a restore is left alone", entry("quarantined", 0, "earlier"), {}, undefined],
  [
    "has its Package back after a restore is recorded anew",
    entry("used", 0, "earlier"),
    { used },
    entry("used", NOW),
  ],
  ["is gone is forgotten", entry("quarantined"), { stored }, undefined],
])("an archive that %s", (_, before, observed, after) => {
  expect(nextArchiveRecord(before ? { x: before } : {}, { ...UNUSED, ...observed })).toEqual(
    after ? { x: after } : {},
  );
});

test("a tenant's record is bounded, and new archives do not displace recorded ones", () => {
  const names = range(0, MAX_ENTRIES + 5).map((i) => `new-${i}`);
  const record = nextArchiveRecord(
    { x: entry("quarantined") },
    { ...UNUSED, stored: [...names, "x"], used: new Set(names) },
  );
  expect([Object.keys(record).length, record.x]).toEqual([MAX_ENTRIES, entry("quarantined")]);
});

const NAME = "0a1b2c3d-0000-4000-8000-123456789abc";

test.each([
  `http://storagesvc.cladding/v1/archive?id=%2Ffission%2Ffission-functions%2F_tenant_%2Fa%2F${NAME}&builtFrom=1f`,
  `http://storagesvc.cladding.svc.cluster.local/v1/archive?id=${NAME}`,
  `https://bucket.s3.amazonaws.com/code/_tenant_/a/${NAME}`,
  `https://cache.example/100%/${NAME.replaceAll("-", "%2D")}?signature=x`,
])("%s names its archive", (url) => {
  expect(archiveNamesIn(url)).toEqual([NAME]);
});
