/** Property tests for the readers of files: zips, uploads and spec files. */

import { mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { ZipFile } from "yazl";
import { UserError } from "../../src/base/errors.ts";
import { KIB, readLimited } from "../../src/base/streams.ts";
import { Diagnostics } from "../../src/cli/spec/model.ts";
import { readSpecs } from "../../src/cli/spec/read.ts";
import { unzip } from "../../src/fetcher/unzip.ts";
import { ROOT, scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { storageOn, volumeBackend } from "../support/storage/backends.ts";
import { form, tenant } from "../support/storage/service.ts";
import { damaged, fuzz } from "./fuzzing.ts";

const files = scratch();
afterAll(() => files.remove());

function openFiles(): string[] {
  return readdirSync("/proc/self/fd").flatMap((fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`);
    } catch {
      return [];
    }
  });
}

const zip = new ZipFile();
const options = { mtime: new Date(2000, 0, 1) };
zip.addBuffer(Buffer.alloc(4 * KIB, "packed"), "aa/bb/cc", options);
zip.addBuffer(Buffer.from("stored"), "dd/ee", { ...options, compress: false });
zip.addEmptyDirectory("ff/gg", options);
zip.end();
const archive = await readLimited(zip.outputStream as AsyncIterable<Buffer>);

fuzz(
  "a damaged zip writes only plain files, inside its folder and within its limit, and leaves no file open",
  damaged(archive, ["../", "..\\", "/", "\xff\xa1"]),
  () => async (bytes) => {
    const around = join(files.dir, "zip");
    rmSync(around, { recursive: true, force: true });
    mkdirSync(join(around, "a/b"), { recursive: true });
    const into = join(around, "a/b/into");
    await unzip(files.file("damaged.zip", bytes), into, { bytes: 8 * KIB, entries: 5 }).catch((error) =>
      expect(error).toBeInstanceOf(Error),
    );
    const found = readdirSync(around, { recursive: true, withFileTypes: true });
    const pathOf = ({ parentPath, name }: (typeof found)[number]) => join(parentPath, name);
    expect(found.filter((each) => !pathOf(each).startsWith(into)).map(({ name }) => name)).toEqual([
      "a",
      "b",
    ]);
    expect(found.filter((each) => each.isSymbolicLink())).toEqual([]);
    const sizes = found.filter((each) => each.isFile()).map((each) => readFileSync(pathOf(each)).length);
    expect(sizes.reduce((sum, size) => sum + size, 0)).toBeLessThanOrEqual(8 * KIB);
    await eventually(
      () => expect(openFiles().filter((path) => path.startsWith(files.dir))).toEqual([]),
      5000,
    );
  },
);

fuzz(
  "a damaged upload is stored, or rejected with 400 and leaves no file",
  damaged(form("some code"), ["\r\n", "--", '"', "\r\n\r\n"]),
  async () => {
    const place = volumeBackend();
    const { post } = await storageOn(place);
    return async (body) => {
      const before = (await place.contents()).length;
      const { status, text } = await post(tenant("a"), "some code", { body });
      expect([200, 400], text).toContain(status);
      expect((await place.contents()).length - before).toBe(Number(status === 200));
    };
  },
);

const specs = `apiVersion: fission.io/v1
kind: DeploymentConfig
name: app
uid: 7c1e3f0a-0000-4000-8000-000000000000
---
${readFileSync(join(ROOT, "test/fuzz/specs.yaml"), "utf8")}`;
const YAML = [
  "\n",
  ": ",
  "- ",
  "&a ",
  "*a",
  "*env",
  "<<: ",
  "[",
  "{",
  "null",
  "!!binary ",
  "!!set ",
  "\t",
  "---\n",
];

fuzz(
  "a damaged spec is read, or rejected with a UserError",
  damaged(Buffer.from(specs), [...YAML, "__proto__: ", "\nconstructor: 1\n", "&a [*a]", "1e999"]),
  () => {
    const read = (bytes: Buffer | string) =>
      readSpecs(
        { specdir: join(files.file("specs/app.yaml", bytes), "..") },
        new Diagnostics({ show: () => undefined }),
      );
    return read(specs).then(({ entries }) => {
      expect(entries).toHaveLength(4);
      return (bytes) => read(bytes).catch((error) => expect(error).toBeInstanceOf(UserError));
    });
  },
);
