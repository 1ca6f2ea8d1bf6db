/** Tests that values files are read as Helm reads them. */

import { truncateSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { readValues } from "./values-file.ts";
import { ChartValues } from "./values.ts";

const files = scratch();
const read = (content: string | Buffer) => readValues(files.file("values.yaml", content));
afterAll(() => files.remove());

test("a file from PowerShell is read, as YAML 1.1 like Helm", async () => {
  const content = Buffer.from("\uFEFFkafka:\r\n  enabled: no\r\n", "utf16le");
  expect(await read(content)).toEqual([{ kafka: { enabled: false } }]);
});

test("later documents win, a null removes a section, and an empty one changes nothing", async () => {
  const values = new ChartValues(
    ...(await read("a: { b: 1, c: 2 }\nd: { e: 3 }\n---\na: { b: 4 }\nd: null\n---\n")),
  );
  expect(["a.b", "a.c", "d.e"].map((path) => values.at(path))).toEqual([4, 2, undefined]);
});

test.each([
  ["internalAuth:\n  secret:\u00A0hush", "line 2 has a no-break space"],
  ["internalAuth:\n\tsecret: hush", "line 2 is not valid YAML"],
  ["hush", "not a mapping"],
])("%j is rejected, and the error does not quote it", async (content, cause) => {
  await expect(read(content)).rejects.toThrow(cause);
  await expect(read(content)).rejects.not.toThrow("hush");
});

test("a huge file is rejected without being read", async () => {
  const path = files.file("huge.yaml", "");
  truncateSync(path, 3 * 2 ** 30);
  await expect(readValues(path)).rejects.toThrow("over the limit of 32");
});
