/** Programs that tests need, which are installed into the user's cache on first use. */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hashObject } from "../../src/base/data.ts";
import { condaInstall, findCondaTool } from "../../src/local/binaries/conda.ts";
import { cacheDir, onPath } from "../../src/local/paths.ts";
import { ROOT, succeed } from "./commands.ts";

export const HELM = "kubernetes-helm=4.2.0";

/** conda-forge's has no promtool. */
export const PROMETHEUS = process.env.PROMETHEUS_PROGRAM ?? (await onPath("prometheus"))[0];
export const PROMTOOL = process.env.PROMTOOL_PROGRAM ?? (await onPath("promtool"))[0];

/** The major version of Node.js in the Dockerfile. */
export const SHIPPED_NODE_MAJOR = /^ARG BASE=node:(\d+)/m.exec(
  readFileSync(join(ROOT, "Dockerfile"), "utf8"),
)![1]!;

/** Gives the folder that `install` gave when it first ran for `wanted`. It is told where to install. */
export async function installOnce<T extends string | undefined>(
  wanted: string[],
  install: (dir: string) => Promise<T>,
): Promise<string | T> {
  const dir = join(cacheDir(), `tools-${hashObject(wanted)}`);
  const marker = join(dir, "bin-folder");
  if (existsSync(marker)) return readFileSync(marker, "utf8");

  // Test files run side by side, so each installs into a folder of its own, and names it only once it is whole.
  const own = join(dir, randomUUID());
  mkdirSync(dir, { recursive: true });
  const installed = await install(own);
  if (installed === undefined) return installed;
  writeFileSync(`${own}.done`, installed);
  renameSync(`${own}.done`, marker);
  return installed;
}

/** Installs packages from conda-forge, and gives the folder of their programs. */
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

/** Builds a Go module's program, and gives its folder. Gives nothing on a machine without Go. */
export function goTool(module: string): Promise<string | undefined> {
  return installOnce([module], async (dir) => {
    if ((await onPath("go")).length === 0) return undefined;
    console.error(`Installing ${module}, which takes a few minutes`);
    await succeed(["go", "install", module], { env: { GOBIN: dir, CGO_ENABLED: "0" } });
    return dir;
  });
}

/** The Node.js to put into the images of tests and benchmarks. */
export async function shippedNode(): Promise<string> {
  return process.env.E2E_NODE_PROGRAM ?? join(await condaTools([`nodejs=${SHIPPED_NODE_MAJOR}`]), "node");
}

/** The tini to put into the images of runtimes and builders. */
export async function shippedTini(): Promise<string> {
  return (await onPath("tini"))[0] ?? join(await condaTools(["tini=0.19.0"]), "tini");
}
