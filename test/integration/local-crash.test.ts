/** Tests `clad local up` with a component that cannot start. */

import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { attempt, ROOT, scratch, words } from "../support/commands.ts";

test("clad local up fails with the error of a component that keeps crashing", async () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  cpSync(join(ROOT, "dist"), join(files.dir, "dist"), { recursive: true });
  for (const name of ["package.json", "node_modules", "crds"])
    symlinkSync(join(ROOT, name), join(files.dir, name));
  files.file("dist/triggers.cjs", 'throw new Error("this component is broken");');

  const up = words("local up --empty --detach --dir", [join(files.dir, "cluster")]);
  const { status, stderr } = await attempt([process.execPath, join(files.dir, "dist/clad.js"), ...up]);
  expect(status).toBe(1);
  expect(stderr).toMatch(/triggers keeps crashing[^]*this component is broken/);
});
