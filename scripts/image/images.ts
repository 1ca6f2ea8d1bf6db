import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IMAGE_USER } from "../../src/api/names.ts";
import { writeImage, type Image, type Source } from "./archive.ts";
import { filesUnder, nodeBase, pythonBase } from "./host-files.ts";

export const IMAGES = ["cladding", "node-env", "python-env"] as const;

export interface Build {
  tags: string[];
  output: string;
  /** The Node.js to put into the image. */
  node: string;
}

const User = `${IMAGE_USER}:${IMAGE_USER}`;

/** Paths count from the repository's root, and dist/ must have been built. */
export async function buildImage(
  name: (typeof IMAGES)[number],
  { tags, output, node }: Build,
): Promise<void> {
  if (process.platform !== "linux")
    throw new Error("This takes its files from a Linux machine. Use the Dockerfile instead.");
  const scratch = mkdtempSync(join(tmpdir(), "cladding-image-"));
  try {
    const image =
      name === "python-env"
        ? pythonRuntime(scratch)
        : name === "node-env"
          ? nodeRuntime(node)
          : cladding(node);
    await writeImage(image, tags, output);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

function cladding(node: string): Image {
  const { layer, env } = nodeBase(node);
  const app = new Map<string, Source>([
    ["/app/package.json", { from: "package.json" }],
    ...filesUnder("dist", "/app/dist", (path) => path.endsWith(".js")),
    ...filesUnder("image/bin", "/usr/local/bin"),
  ]);
  return { layers: [layer, app], config: { Entrypoint: ["clad"], Env: env, User } };
}

function nodeRuntime(node: string): Image {
  const { layer, env } = nodeBase(node);
  const app = new Map([["/app/server.mjs", { from: "dist/node-runtime.js" }]]);
  return { layers: [layer, app], config: { Entrypoint: ["node", "/app/server.mjs"], Env: env, User } };
}

function pythonRuntime(scratch: string): Image {
  const [venv, packages] = [join(scratch, "venv"), join(scratch, "packages")];
  execFileSync("python3", ["-m", "venv", venv]);
  execFileSync(join(venv, "bin/pip"), [
    "install",
    "--quiet",
    "--target",
    packages,
    "-r",
    "runtimes/python/requirements.txt",
  ]);

  const { layer, env, interpreter } = pythonBase(
    "python3",
    filesUnder(packages).map(([path]) => path),
  );
  const app = new Map([
    ...filesUnder(packages, "/app/packages"),
    ["/app/server.py", { from: "runtimes/python/server.py" }],
  ]);
  return {
    layers: [layer, app],
    config: {
      Entrypoint: [interpreter, "-u", "/app/server.py"],
      Env: [...env, "PYTHONPATH=/app/packages"],
      User,
    },
  };
}
