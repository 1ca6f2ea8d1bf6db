import { truncateSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { range } from "../../../test/support/load.ts";
import { GIB } from "../../base/streams.ts";
import { Diagnostics } from "./model.ts";
import { readYaml } from "./yaml-file.ts";

const files = scratch();
afterAll(() => files.remove());

async function read(path: string) {
  const findings = new Diagnostics();
  const { items } = await readYaml(path, findings);
  findings.flush();
  return items.map(({ value }) => value);
}

test("an anchor may be used a thousand times, but not to multiply a document or to contain itself", async () => {
  const used = `a: &a { b: 1 }\nall: [${"*a,".repeat(1000)}]`;
  expect(await read(files.file("used.yaml", used))).toMatchObject([
    { all: range(0, 1000).map(() => ({ b: 1 })) },
  ]);

  const levels = range(1, 10).map((i) => `l${i}: &l${i} [${`*l${i - 1},`.repeat(10)}]`);
  await expect(read(files.file("many.yaml", ["l0: &l0 x", ...levels].join("\n")))).rejects.toThrow(
    /many.yaml.*aliases expand to more than 10000 values/,
  );
  await expect(read(files.file("loop.yaml", "a: 1\nb: &b { c: [*b] }"))).rejects.toThrow(
    /loop.yaml:2.*\*b is inside its own anchor/,
  );
});

test("a file that is too large is rejected without being read", async () => {
  const path = files.file("huge.yaml", "");
  truncateSync(path, 3 * GIB);
  await expect(read(path)).rejects.toThrow(/huge.yaml is larger than 32 MiB/);
});
