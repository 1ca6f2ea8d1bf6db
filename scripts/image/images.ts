/** Defines the contents of the images: Cladding, its runtimes and its builders. */

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IMAGE_USER } from "../../src/api/names.ts";
import { writeImage, type Image, type Source } from "./archive.ts";
import {
  CA_FILE,
  filesUnder,
  nodeBase,
  npmFiles,
  pythonBase,
  userCodeBase,
  type Base,
} from "./host-files.ts";

type Files = [string, Source][];

interface ImageInputs extends Pick<BuildOptions, "node" | "tini"> {
  /** An empty folder. */
  scratch: string;
}

const IMAGE_BUILDERS = {
  cladding: ({ node }) =>
    imageOf(
      [nodeBase(node)],
      ["clad"],
      [
        ["/app/package.json", { from: "package.json" }],
        ["/app/LICENSE", { from: "LICENSE" }],
        ...filesUnder("dist", "/app/dist", (path) => /\.(c?js|txt)$/.test(path)),
        ...filesUnder("image/bin", "/usr/local/bin"),
      ],
    ),
  "node-env": ({ node, tini }) => runtime("node", [nodeBase(node), userCodeBase(tini)]),
  "binary-env": ({ node, tini }) => runtime("binary", [nodeBase(node), userCodeBase(tini)]),
  "python-env": ({ tini, scratch }) => {
    const packages = pipInstall(scratch, "--requirement", "runtimes/python/requirements.txt");
    const extensions = filesUnder(join(scratch, "packages")).map(([path]) => path);
    return userCodeImage(
      [pythonBase("python3", extensions), userCodeBase(tini)],
      [...INIT, "python3", "-u", "/app/server.py"],
      [...packages, ...filesUnder("runtimes/python", "/app", (path) => path.endsWith(".py"))],
      PYTHON_ENV,
    );
  },
  "node-builder": ({ node, tini }) => builder("node", [nodeBase(node), userCodeBase(tini)], npmFiles(node)),
  "binary-builder": ({ node, tini }) => builder("binary", [nodeBase(node), userCodeBase(tini)], []),
  "python-builder": ({ node, tini, scratch }) =>
    builder(
      "python",
      [nodeBase(node), pythonBase("python3", []), userCodeBase(tini)],
      [...pipInstall(scratch, "pip"), ...filesUnder("runtimes/builder/bin", "/usr/local/bin")],
      PYTHON_ENV,
    ),
} satisfies Record<string, (inputs: ImageInputs) => Image>;

export const IMAGES = Object.keys(IMAGE_BUILDERS) as (keyof typeof IMAGE_BUILDERS)[];

export interface BuildOptions {
  tags: string[];
  output: string;
  /** The Node.js to put into the image. */
  node: string;
  /** The path of tini. Every image except `cladding` needs it. */
  tini: string | undefined;
}

const INIT = ["tini", "--"];
const PYTHON_ENV = ["LANG=C.UTF-8", "PYTHONPATH=/app/packages"];

/** Builds an image archive. It must run in the repository's root, after dist/ has been built. */
export async function buildImage(
  name: (typeof IMAGES)[number],
  { tags, output, ...programs }: BuildOptions,
): Promise<void> {
  if (process.platform !== "linux")
    throw new Error(
      "This script copies programs from the local machine, so it needs Linux. Use the Dockerfile instead.",
    );
  const scratch = mkdtempSync(join(tmpdir(), "cladding-image-"));
  try {
    await writeImage(IMAGE_BUILDERS[name]({ ...programs, scratch }), tags, output);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

function imageOf(bases: Base[], Entrypoint: string[], files: Files, env: string[] = []): Image {
  const libraries = [...new Set(bases.flatMap((base) => base.libraries))];
  const Env = ["PATH=/usr/local/bin:/usr/bin", `LD_LIBRARY_PATH=${libraries.join(":")}`, ...env];
  return {
    layers: [...bases.map(({ layer }) => layer), new Map(files)],
    config: { Entrypoint, Env, User: `${IMAGE_USER}:${IMAGE_USER}` },
  };
}

function userCodeImage(bases: Base[], Entrypoint: string[], files: Files, env: string[] = []): Image {
  const { layers, config } = imageOf(bases, Entrypoint, files, [
    "HOME=/tmp",
    `SSL_CERT_FILE=${CA_FILE}`,
    ...env,
  ]);
  return { layers, config: { ...config, WorkingDir: "/tmp" } };
}

function runtime(name: string, bases: Base[]): Image {
  return userCodeImage(
    bases,
    [...INIT, "node", "/app/server.mjs"],
    [["/app/server.mjs", { from: `dist/${name}-runtime.js` }]],
  );
}

/**
 * Returns a builder image. A builder pod runs `/builder` and ignores the entry point, so that file's first
 * line starts tini.
 */
function builder(recipe: string, bases: Base[], tools: Files, env: string[] = []): Image {
  const agent: Files = [
    ["/builder", { from: "image/builder" }],
    ["/app/builder.mjs", { from: "dist/builder.js" }],
  ];
  return userCodeImage(bases, ["/builder"], [...tools, ...agent], [`BUILDER_RECIPE=${recipe}`, ...env]);
}

function pipInstall(scratch: string, ...pipArgs: string[]): Files {
  const [venv, packages] = [join(scratch, "venv"), join(scratch, "packages")];
  execFileSync("python3", ["-m", "venv", venv]);
  execFileSync(join(venv, "bin/pip"), ["install", "--quiet", "--target", packages, ...pipArgs]);
  return filesUnder(packages, "/app/packages");
}
