/** Writes small projects for the tests of bundling. */

import { mkdirSync, realpathSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import type { Environment } from "../../src/api/kinds.ts";
import { scratch } from "./commands.ts";

/** The content of each file. Text that begins with `-> ` makes a symbolic link. */
export type ProjectFiles = Record<string, string | Buffer>;

/** Writes a project into a folder that is removed when the test ends. */
export function project(files: ProjectFiles, folder = "shop") {
  const temporary = scratch();
  onTestFinished(() => temporary.remove());
  const path = (name: string) => join(realpathSync(temporary.dir), folder, name);
  const write = (more: ProjectFiles) => {
    for (const [name, content] of Object.entries(more)) {
      mkdirSync(dirname(path(name)), { recursive: true });
      if (String(content).startsWith("-> ")) symlinkSync(String(content).slice(3), path(name));
      else temporary.file(join(folder, name), content);
    }
  };
  write({ "package.json": "{}", ...files });
  return { path, write };
}

/** Returns the files of a package in `node_modules`. */
export function installed(name: string, files: ProjectFiles, manifest = {}): ProjectFiles {
  const all = Object.entries({ "package.json": JSON.stringify({ name, ...manifest }), ...files });
  return Object.fromEntries(all.map(([file, content]) => [`node_modules/${name}/${file}`, content]));
}

export const environmentWith = (runtime: Environment["spec"]["runtime"]): Environment => ({
  metadata: { name: "env" },
  spec: { version: 3, runtime },
});

export const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, "utf16le");
