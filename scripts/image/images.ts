import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IMAGE_USER } from "../../src/api/names.ts";
import { writeImage, type Image, type Source } from "./archive.ts";
import { filesUnder, nodeBase, npmFiles, pythonBase, shellBase, type Base } from "./host-files.ts";

type Files = [string, Source][];

interface Materials {
  node: string;
  /** An empty folder. */
  scratch: string;
}

const RECIPES = {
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
  "node-env": ({ node }) => runtime("node", [nodeBase(node)]),
  "binary-env": ({ node }) => runtime("binary", [nodeBase(node), shellBase()]),
  "python-env": ({ scratch }) => {
    const packages = pipInstall(scratch, "--requirement", "runtimes/python/requirements.txt");
    const extensions = filesUnder(join(scratch, "packages")).map(([path]) => path);
    return imageOf(
      [pythonBase("python3", extensions)],
      ["python3", "-u", "/app/server.py"],
      [...packages, ...filesUnder("runtimes/python", "/app", (path) => path.endsWith(".py"))],
      PYTHON_ENV,
    );
  },
  "node-builder": ({ node }) => builder("node", [nodeBase(node)], npmFiles(node)),
  "binary-builder": ({ node }) => builder("binary", [nodeBase(node)], []),
  "python-builder": ({ node, scratch }) =>
    builder(
      "python",
      [nodeBase(node), pythonBase("python3", [])],
      [...pipInstall(scratch, "pip"), ...filesUnder("runtimes/builder/bin", "/usr/local/bin")],
      PYTHON_ENV,
    ),
} satisfies Record<string, (materials: Materials) => Image>;

export const IMAGES = Object.keys(RECIPES) as (keyof typeof RECIPES)[];

export interface Build {
  tags: string[];
  output: string;
  /** The Node.js to put into the image. */
  node: string;
}

const PYTHON_ENV = ["LANG=C.UTF-8", "PYTHONPATH=/app/packages"];

/** Paths count from the repository's root, and dist/ must have been built. */
export async function buildImage(
  name: (typeof IMAGES)[number],
  { tags, output, node }: Build,
): Promise<void> {
  if (process.platform !== "linux")
    throw new Error("This takes its files from a Linux machine. Use the Dockerfile instead.");
  const scratch = mkdtempSync(join(tmpdir(), "cladding-image-"));
  try {
    await writeImage(RECIPES[name]({ node, scratch }), tags, output);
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

function runtime(name: string, bases: Base[]): Image {
  return imageOf(
    bases,
    ["node", "/app/server.mjs"],
    [["/app/server.mjs", { from: `dist/${name}-runtime.js` }]],
  );
}

/** A builder's pod runs `/builder`, whatever the image's entry point. */
function builder(recipe: string, bases: Base[], tools: Files, env: string[] = []): Image {
  const agent: Files = [
    ["/builder", { from: "image/builder" }],
    ["/app/builder.mjs", { from: "dist/builder.js" }],
  ];
  return imageOf(
    [...bases, shellBase()],
    ["/builder"],
    [...tools, ...agent],
    [`BUILDER_RECIPE=${recipe}`, ...env],
  );
}

function pipInstall(scratch: string, ...wanted: string[]): Files {
  const [venv, packages] = [join(scratch, "venv"), join(scratch, "packages")];
  execFileSync("python3", ["-m", "venv", venv]);
  execFileSync(join(venv, "bin/pip"), ["install", "--quiet", "--target", packages, ...wanted]);
  return filesUnder(packages, "/app/packages");
}
