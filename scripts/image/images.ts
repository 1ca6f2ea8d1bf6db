/** Defines the contents of the images, which match the Dockerfile's targets. */

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IMAGE_USER } from "../../src/api/names.ts";
import type { RuntimeName } from "../../src/api/runtimes.ts";
import { writeImages, type Image, type Layer, type Source } from "./archive.ts";
import {
  addBytecode,
  CA_FILE,
  filesUnder,
  nodeBase,
  programs,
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

/** The files and variables that several images share. Those images differ only in what they start. */
interface Contents {
  bases: Base[];
  files: Layer;
  env: string[];
}

interface Target {
  contents: (inputs: ImageInputs) => Contents;
  Entrypoint: string[];
  env?: string[];
}

const TARGETS = {
  cladding: { contents: nodeContents, Entrypoint: ["clad"] },
  "cladding-python": runtime("python"),
  // These replace Fission's images of the same names.
  "node-env": runtime("node"),
  "binary-env": runtime("binary"),
  "python-env": runtime("python"),
  "node-builder": builder("node"),
  "binary-builder": builder("binary"),
  "python-builder": builder("python"),
} satisfies Record<string, Target>;

export type ImageName = keyof typeof TARGETS;

export const IMAGES = Object.keys(TARGETS) as ImageName[];

export interface BuildOptions {
  output: string;
  /** The Node.js to put into the image. */
  node: string;
  /** The path of tini. */
  tini: string | undefined;
}

export function buildImage(name: ImageName, options: BuildOptions & { tags: string[] }): Promise<void> {
  return buildImages([name], () => options.tags, options);
}

/** Builds one archive of several images. It must run in the repository's root, after dist/ has been built. */
export async function buildImages(
  names: ImageName[],
  tagsOf: (name: ImageName) => string[],
  { output, node, tini }: BuildOptions,
): Promise<void> {
  if (process.platform !== "linux")
    throw new Error(
      "This script copies programs from the local machine, so it needs Linux. Use the Dockerfile instead.",
    );
  const scratch = mkdtempSync(join(tmpdir(), "cladding-image-"));
  try {
    const built = new Map<Target["contents"], Contents>();
    const images = names.map((name) => {
      const target: Target = TARGETS[name];
      const contents = built.get(target.contents) ?? target.contents({ node, tini, scratch });
      built.set(target.contents, contents);
      return { ...imageOf(contents, target), tags: tagsOf(name) };
    });
    await writeImages(images, output);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

function imageOf({ bases, files, env }: Contents, { Entrypoint, env: targetEnv = [] }: Target): Image {
  const libraries = [...new Set(bases.flatMap((base) => base.libraries))];
  const Env = [
    "PATH=/usr/local/bin:/usr/bin",
    `LD_LIBRARY_PATH=${libraries.join(":")}`,
    "HOME=/tmp",
    `SSL_CERT_FILE=${CA_FILE}`,
    ...env,
    ...targetEnv,
  ];
  return {
    layers: [...bases.map(({ layer }) => layer), files],
    config: { Entrypoint, Env, User: `${IMAGE_USER}:${IMAGE_USER}`, WorkingDir: "/tmp" },
  };
}

function runtime(name: RuntimeName): Target {
  const program =
    name === "python"
      ? ["/usr/local/bin/python3", "-u", "/app/python/server.py"]
      : ["/usr/local/bin/node", `/app/dist/${name}-runtime.js`];
  return { contents: contentsOf(name), Entrypoint: ["/usr/bin/tini", "--", ...program] };
}

/** A builder pod runs `/builder` and ignores the entry point, so that file's first line starts tini. */
function builder(name: RuntimeName): Target {
  return { contents: contentsOf(name), Entrypoint: ["/builder"], env: [`BUILDER_RECIPE=${name}`] };
}

function contentsOf(name: RuntimeName): Target["contents"] {
  return name === "python" ? pythonContents : nodeContents;
}

const LIBSQL_BINARY = `@libsql/linux-${process.arch}-gnu`;

/** The packages that are not bundled, with their binaries and dependencies. */
const INSTALLED = [
  ...["esbuild", `@esbuild/linux-${process.arch}`, "@astral-sh/ruff-wasm-nodejs"],
  ...["libsql", LIBSQL_BINARY, "@neon-rs/load"],
];

function nodeContents({ node, tini }: ImageInputs): Contents {
  return {
    bases: [
      nodeBase(node),
      programs([], [`node_modules/${LIBSQL_BINARY}/index.node`]),
      userCodeBase(tini),
      { layer: new Map(npmFiles(node)), libraries: [] },
    ],
    files: new Map([
      ...appFiles(/\.(c?js|txt)$/),
      ...filesUnder("templates", "/app/templates"),
      ...INSTALLED.flatMap((name) => filesUnder(`node_modules/${name}`, `/app/node_modules/${name}`)),
      ...filesUnder("image/bin", "/usr/local/bin"),
    ]),
    env: [],
  };
}

function pythonContents({ node, tini, scratch }: ImageInputs): Contents {
  const [venv, packages] = [join(scratch, "venv"), join(scratch, "packages")];
  execFileSync("python3", ["-m", "venv", venv]);
  const wanted = ["pip", "--requirement", "runtimes/python/requirements.txt"];
  execFileSync(join(venv, "bin/pip"), [
    "install",
    "--quiet",
    "--no-compile",
    "--target",
    packages,
    ...wanted,
  ]);
  const python = pythonBase("python3", packages);
  const files = new Map([
    ...appFiles(/(\.js|\.txt|node-runtime-.*\.cjs)$/),
    ...filesUnder("runtimes/python", "/app/python", (path) => path.endsWith(".py")),
    ...filesUnder("image/bin", "/usr/local/bin", (path) => /-(runtime|builder)$/.test(path)),
    ...filesUnder("runtimes/builder/bin", "/usr/local/bin"),
  ]);
  for (const layer of [python.layer, files]) addBytecode("python3", layer, join(scratch, "bytecode"));
  // The builder runs on Node.js.
  return { bases: [nodeBase(node), userCodeBase(tini), python], files, env: ["LANG=C.UTF-8"] };
}

function appFiles(inDist: RegExp): Files {
  return [
    ["/app/package.json", { from: "package.json" }],
    ["/app/LICENSE", { from: "LICENSE" }],
    ["/builder", { from: "image/bin/clad-builder" }],
    ...filesUnder("dist", "/app/dist", (path) => inDist.test(path)),
  ];
}
