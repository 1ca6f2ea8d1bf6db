/** Tests the built-in Node.js builder with the real pnpm and Yarn. They and the packages come from npm's registry. */

import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { scratch, succeed } from "../support/commands.ts";
import { startProjectBuilder } from "../support/project-builder.ts";
import { writeCode } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const REGISTRY_SETTINGS = {
  NPM_CONFIG_USERCONFIG: join(homedir(), ".npmrc"),
  NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
};

const read = (dir: string, path: string) => readFileSync(join(dir, path), "utf8");

/** Returns a package whose install script writes a file, as that of a native addon does. */
async function addon(): Promise<Buffer> {
  const name = randomUUID();
  const manifest = { name: "addon", version: "1.0.0", scripts: { postinstall: "echo compiled > binary" } };
  files.file(`${name}/package/package.json`, JSON.stringify(manifest));
  await succeed(["tar", "czf", "addon.tgz", "package"], { cwd: join(files.dir, name) });
  return readFileSync(join(files.dir, name, "addon.tgz"));
}

test.for([
  ["pnpm@10", "pnpm-lock.yaml", undefined],
  ["pnpm@9.15.9", "pnpm-lock.yaml", "pnpm@9.15.9"],
  ["yarn@1", "yarn.lock", undefined],
  ["@yarnpkg/cli-dist@4", "yarn.lock", undefined],
] as const)("%s builds a project from its %s", async ([npmPackage, lock, packageManager]) => {
  const manager = lock === "yarn.lock" ? "yarn" : "pnpm";
  const manifestWith = (ms: string) =>
    JSON.stringify({
      name: "app",
      packageManager,
      scripts: {
        // Tools such as Prisma and patch-package write into node_modules.
        postinstall:
          "mkdir -p node_modules/.client && semver 1.0.0 | tee node_modules/.client/a node_modules/ms/readme.md",
        build: `${manager} run compile`,
        compile: "semver $(cat version) > built",
      },
      dependencies: { ms, addon: "file:./addon.tgz" },
      devDependencies: { semver: "7.6.3" },
      pnpm: { onlyBuiltDependencies: ["addon@file:addon.tgz", "addon"] },
      dependenciesMeta: { addon: { built: true } },
    });

  // The lock file is written for an exact version, and then edited to keep that version for a wider range.
  const [name, tarball] = [randomUUID(), await addon()];
  writeCode(files, name, { "package.json": manifestWith("2.1.1"), "addon.tgz": tarball });
  const cwd = join(files.dir, name);
  const env = {
    ...REGISTRY_SETTINGS,
    HOME: `${cwd}-home`,
    CI: "",
    YARN_ENABLE_IMMUTABLE_INSTALLS: "false",
    YARN_NODE_LINKER: "node-modules",
    YARN_CACHE_FOLDER: `${cwd}-cache`,
  };
  await succeed(["npx", "--yes", "--package", npmPackage, manager, "install"], { cwd, env });
  const locked = read(cwd, lock).replace(/(specifier: |^ms@|^"ms@npm:| ms: "npm:)2\.1\.1/gm, "$1^2.1.1");
  const project = { "package.json": manifestWith("^2.1.1"), "addon.tgz": tarball, [lock]: locked };

  const build = await startProjectBuilder(files, "node", { ...REGISTRY_SETTINGS, NODE_ENV: "production" });
  for (const [version, isReused] of [["1.0.0", false] as const, ["2.0.0", true] as const]) {
    const other: Record<string, string> = packageManager ? { "package-lock.json": "{}" } : {};
    const { dir, log, ...built } = await build({ ...project, ...other, version, "node_modules/old/a": "" });
    expect(built, log).toEqual({ ok: true, isReused });
    expect(read(dir, "built")).toBe(`${version}\n`);
    expect(JSON.parse(read(dir, "node_modules/ms/package.json"))).toMatchObject({ version: "2.1.1" });
    expect(read(dir, "node_modules/addon/binary"), log).toBe("compiled\n");
    for (const path of [".client/a", "ms/readme.md"])
      expect(read(dir, `node_modules/${path}`)).toBe("1.0.0\n");
    const installed = readdirSync(join(dir, "node_modules"), { recursive: true, encoding: "utf8" });
    expect(installed.filter((path) => /^old|semver\/package.json$/.test(path))).toEqual([]);
  }

  const outdated = await build({ ...project, "package.json": manifestWith("2.1.3"), version: "1.0.0" });
  expect(outdated).toMatchObject({ ok: false, log: expect.stringMatching(/lockfile/) });
});
