import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { commitOf, setCommit } from "../../api/code-origin.ts";
import type { Package } from "../../api/kinds.ts";
import { replaceCode } from "../resources/packages.ts";
import { commitFinder } from "./commit.ts";

test("files have the commit of their repository, which is marked while it has changes", async () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  const [app, outside] = [files.file("my app/src/app.js", "1"), files.file("other.js", "1")];
  const cwd = join(files.dir, "my app");
  const git = (...args: string[]) =>
    execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@example.com", ...args], {
      cwd,
      stdio: "pipe",
    })
      .toString()
      .trim();
  const find = (...paths: string[]) => commitFinder()(paths);

  git("init");
  expect(await find(app)).toBeUndefined();
  git("add", ".");
  git("commit", "-m", "First");
  const head = git("rev-parse", "HEAD");
  expect(await find(app, join(cwd, "lib/**/*.js"))).toBe(head);
  expect(await find(app, outside)).toBeUndefined();
  expect(await find()).toBeUndefined();
  files.file("my app/src/imported.js", "2");
  expect(await find(app)).toBe(`${head}-dirty`);
});

test("a commit describes only the code that it was recorded for", () => {
  const literal = (text: string) => ({ deployment: { literal: btoa(text) } });
  const pkg: Package = { spec: { environment: {}, ...literal("one") } };
  setCommit(pkg, "first");
  replaceCode(pkg, literal("one"), {}, "second");
  expect(commitOf(pkg)).toBe("first");
  expect(commitOf({ ...pkg, spec: { ...pkg.spec, ...literal("from another client") } })).toBeUndefined();
  replaceCode(pkg, literal("two"), {}, "second");
  expect(commitOf(pkg)).toBe("second");
  replaceCode(pkg, literal("three"), {});
  expect(pkg.metadata?.annotations).toEqual({});
});
