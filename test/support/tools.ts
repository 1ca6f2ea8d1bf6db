import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fingerprint } from "../../src/base/data.ts";
import { condaInstall, findCondaTool } from "../../src/local/binaries/conda.ts";
import { cacheDir } from "../../src/local/places.ts";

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
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(cacheDir(), { recursive: true });
  const bin = await condaInstall(tool, packages, dir, new AbortController().signal);
  writeFileSync(marker, bin);
  return bin;
}
