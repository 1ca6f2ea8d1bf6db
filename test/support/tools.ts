/** Finds the programs that tests need, and installs them into the user's cache on first use. */

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hashObject } from "../../src/base/data.ts";
import { condaInstall, findCondaTool } from "../../src/local/binaries/conda.ts";
import { cacheDir, onPath } from "../../src/local/paths.ts";
import { ROOT, succeed } from "./commands.ts";

export const HELM = "kubernetes-helm=4.2.0";

/** Prometheus comes from PATH, because conda-forge's package has no promtool. */
export const PROMETHEUS = process.env.PROMETHEUS_PROGRAM ?? (await onPath("prometheus"))[0];
export const PROMTOOL = process.env.PROMTOOL_PROGRAM ?? (await onPath("promtool"))[0];

/** The major version of Node.js in the Dockerfile. */
export const SHIPPED_NODE_MAJOR = /^ARG BASE=node:(\d+)/m.exec(
  readFileSync(join(ROOT, "Dockerfile"), "utf8"),
)![1]!;

/**
 * Calls `install` with a new folder the first time that `wanted` is requested. Returns the path that it
 * returned then.
 */
export async function installOnce<T extends string | undefined>(
  wanted: string[],
  install: (dir: string) => Promise<T>,
): Promise<string | T> {
  const dir = join(cacheDir(), `tools-${hashObject(wanted)}`);
  const marker = join(dir, "bin-folder");
  if (existsSync(marker)) return readFileSync(marker, "utf8");

  // Test files run in parallel, so each installs into its own folder, and writes the marker only after the
  // install is complete.
  const own = join(dir, randomUUID());
  mkdirSync(dir, { recursive: true });
  const installed = await install(own);
  if (installed === undefined) return installed;
  writeFileSync(`${own}.done`, installed);
  renameSync(`${own}.done`, marker);
  return installed;
}

/** Installs packages from conda-forge, and returns the folder of their programs. */
export function condaTools(packages: string[]): Promise<string> {
  return installOnce(packages, async (dir) => {
    const tool = await findCondaTool(process.env);
    if (!tool)
      throw new Error(
        `These tests need ${packages.join(", ")}. Install micromamba, and they are fetched from conda-forge.`,
      );
    console.error(`Installing ${packages.join(", ")}`);
    return condaInstall(tool, packages, dir, new AbortController().signal);
  });
}

/** Builds a Go module's program, and returns its folder. Returns `undefined` on a machine without Go. */
export function goTool(module: string): Promise<string | undefined> {
  return installOnce([module], async (dir) => {
    if ((await onPath("go")).length === 0) return undefined;
    console.error(`Installing ${module}, which takes a few minutes`);
    await succeed(["go", "install", module], { env: { GOBIN: dir, CGO_ENABLED: "0" } });
    return dir;
  });
}

/** Returns the Node.js program for the images of tests and benchmarks. */
export async function shippedNode(): Promise<string> {
  return process.env.E2E_NODE_PROGRAM ?? join(await condaTools([`nodejs=${SHIPPED_NODE_MAJOR}`]), "node");
}

/** Returns the tini program for the images. */
export async function shippedTini(): Promise<string> {
  return (await onPath("tini"))[0] ?? join(await condaTools(["tini=0.19.0"]), "tini");
}
