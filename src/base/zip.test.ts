import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { readAll } from "./streams.ts";
import { readWithin } from "./zip.ts";

test("a file is read only if what was opened lies in the folder", async () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  const folder = join(files.dir, "shared");
  symlinkSync(files.file("shared/own", "own"), join(folder, "inward"));
  symlinkSync(files.file("shared-not/key", "key"), join(folder, "outward"));

  expect((await readAll(await readWithin(folder, join(folder, "inward")))).toString()).toBe("own");
  await expect(readWithin(folder, join(folder, "outward"))).rejects.toThrow("not a file of the folder");
});
