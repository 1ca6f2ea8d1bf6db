import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fingerprint } from "../../src/base/data.ts";
import { condaInstall, findCondaTool } from "../../src/local/binaries/conda.ts";
import { cacheDir, onPath } from "../../src/local/places.ts";

export const HELM = "kubernetes-helm=4.2.0";

/** conda-forge's has no promtool. */
export const PROMETHEUS = process.env.PROMETHEUS_PROGRAM ?? (await onPath("prometheus"))[0];
export const PROMTOOL = process.env.PROMTOOL_PROGRAM ?? (await onPath("promtool"))[0];

/** Installs programs that tests need from conda-forge, once, and gives the folder that holds them. */
export async function condaTools(packages: string[]): Promise<string> {
  const dir = join(cacheDir(), `tools-${fingerprint(packages)}`);
  const marker = join(dir, "bin-folder");
  if (existsSync(marker)) return readFileSync(marker, "utf8");

  const tool = await findCondaTool(process.env);
  if (!tool)
    throw new Error(
      `These tests need ${packages.join(", ")}. Install micromamba, and they are fetched from conda-forge.`,
    );
  console.error(`Installing ${packages.join(", ")}`);
  // Test files run side by side, so each installs into a folder of its own, and names it only once it is whole.
  const own = join(dir, randomUUID());
  mkdirSync(dir, { recursive: true });
  const bin = await condaInstall(tool, packages, own, new AbortController().signal);
  writeFileSync(`${own}.done`, bin);
  renameSync(`${own}.done`, marker);
  return bin;
}
