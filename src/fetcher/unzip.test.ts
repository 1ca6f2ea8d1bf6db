import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { ZipFile } from "yazl";
import { scratch } from "../../test/support/commands.ts";
import { MIB, readLimited } from "../base/streams.ts";
import { isStorageServiceUrl } from "../api/protocol.ts";
import type { UnpackLimits } from "./limits.ts";
import { unzip } from "./unzip.ts";

const files = scratch();
afterAll(() => files.remove());

/**
 * Zips and unpacks files. `disguise` replaces bytes in the zip, to create names that a zip library rejects.
 */
async function unpack(
  entries: [name: string, mode?: number][],
  { disguise = ["", ""], limits }: { disguise?: string[]; limits?: UnpackLimits } = {},
) {
  const zip = new ZipFile();
  for (const [name, mode] of entries) zip.addBuffer(Buffer.from("content"), name, { mode });
  zip.end();
  const bytes = (await readLimited(zip.outputStream as AsyncIterable<Buffer>))
    .toString("latin1")
    .replaceAll(disguise[0]!, disguise[1]!);
  const into = join(files.dir, randomUUID());
  await unzip(files.file(`${randomUUID()}.zip`, Buffer.from(bytes, "latin1")), into, limits);
  return into;
}

test("folders, Windows separators and the executable bit survive, and every file is readable", async () => {
  const dir = await unpack(
    [
      ["bin/run", 0o100700],
      ["lib_a.js", 0o100600],
    ],
    { disguise: ["lib_", "lib\\"] },
  );
  expect(readFileSync(join(dir, "lib/a.js"), "utf8")).toBe("content");
  expect(["bin/run", "lib/a.js"].map((name) => statSync(join(dir, name)).mode & 0o104)).toEqual([
    0o104, 0o004,
  ]);
});

test("no entry leaves the folder", async () => {
  await expect(unpack([["up/escaped"]], { disguise: ["up/", "../"] })).rejects.toThrow("outside");
  await expect(unpack([["_tmp/escaped"]], { disguise: ["_tmp", "/tmp"] })).rejects.toThrow("outside");
  expect(existsSync(join(files.dir, "escaped"))).toBe(false);
});

test("a zip that is over a limit or truncated is rejected", async () => {
  await expect(unpack([["a"], ["b"]], { limits: { bytes: 10, entries: 9 } })).rejects.toThrow(
    "unpacks to more",
  );
  await expect(unpack([["a"], ["b"]], { limits: { bytes: 99, entries: 1 } })).rejects.toThrow(
    "more than 1 entries",
  );
  await expect(unzip(files.file("cut.zip", "PK\x03\x04"), join(files.dir, "cut"))).rejects.toThrow(
    /central directory/i,
  );
});

test.each([true, false])(
  "files of any size come out complete, and a wrong declared size is rejected (compressed: %s)",
  async (compress) => {
    const contents = [0, 1, 100_000, 9 * MIB].map((size) => Buffer.alloc(size, randomUUID()));
    const zip = new ZipFile();
    contents.forEach((content, i) => zip.addBuffer(content, `${i}`, { compress }));
    zip.end();
    const bytes = await readLimited(zip.outputStream as AsyncIterable<Buffer>);
    const open = async (name: string) => {
      await unzip(files.file(`${name}.zip`, bytes), join(files.dir, name));
      return contents.map((content, i) => readFileSync(join(files.dir, name, `${i}`)).equals(content));
    };
    expect(await open(randomUUID())).toEqual([true, true, true, true]);

    const CENTRAL_HEADER = "PK\x01\x02";
    const third = bytes.lastIndexOf(CENTRAL_HEADER, bytes.lastIndexOf(CENTRAL_HEADER) - 1);
    for (const stated of [10, 99_999, 100_001]) {
      bytes.writeUInt32LE(stated, third + 24);
      await expect(open(randomUUID())).rejects.toThrow(/size/);
    }
  },
);

test.each([
  ["http://storagesvc.cladding/v1/archive?id=x", true],
  ["http://storagesvc.cladding.svc.cluster.local:80/v1/archive?id=x", true],
  ["http://storagesvc.team-a/v1/archive?id=x", false],
  ["http://storagesvc.cladding.example/v1/archive?id=x", false],
  ["http://storagesvc.cladding@example/v1/archive?id=x", false],
])("is %s signed? %s", (url, signed) => expect(isStorageServiceUrl(new URL(url), "cladding")).toBe(signed));
