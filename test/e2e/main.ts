// Runs the end-to-end tests: on the cluster in KUBECONFIG if an image is named, and otherwise on nodes of their own.
import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { buildImage, IMAGES } from "../../scripts/image/images.ts";
import { messageOf } from "../../src/base/errors.ts";
import { VERSION } from "../../src/base/version.ts";
import { onPath } from "../../src/local/places.ts";
import { scratch } from "../support/commands.ts";
import { findMinio } from "../support/minio.ts";
import { condaTools, HELM } from "../support/tools.ts";
import { isolated, nodePrograms, nodeVariables, writePauseImage } from "./node/launch.ts";
import { suitesFor, type Suite } from "./suites.ts";

const VITEST = [
  process.execPath,
  "node_modules/vitest/vitest.mjs",
  "run",
  "--config",
  "test/e2e/vitest.config.ts",
  ...process.argv.slice(2),
];

function run(
  [program = "", ...args]: string[],
  bin: string | undefined,
  env: NodeJS.ProcessEnv = {},
): number {
  const PATH = [bin, process.env.PATH].filter(Boolean).join(delimiter);
  return spawnSync(program, args, { stdio: "inherit", env: { ...process.env, ...env, PATH } }).status ?? 1;
}

async function onGivenCluster(): Promise<number> {
  if (!process.env.KUBECONFIG)
    throw new Error("With E2E_IMAGE, set KUBECONFIG to a cluster that can be thrown away.");
  return run(VITEST, (await onPath("helm")).length > 0 ? undefined : await condaTools([HELM]));
}

function onNewNode(suite: Suite, images: string[], bin: string): number {
  const { dir } = scratch();
  const status = run(isolated(VITEST), bin, {
    ...nodeVariables(dir, images, bin),
    E2E_SUITE: suite,
    E2E_IMAGE: "localhost/cladding:e2e",
    E2E_NEXT_TAG: "next",
    E2E_NODE_IMAGE: "localhost/node-env:e2e",
    E2E_PYTHON_IMAGE: "localhost/python-env:e2e",
  });
  if (status === 0) rmSync(dir, { recursive: true, force: true });
  else console.error(`The node's logs are in ${join(dir, "logs")}`);
  return status;
}

/** Writes the images that the suites need, those they share only once. */
async function writeImages(dir: string, suites: Suite[]): Promise<void> {
  console.error("Building the images");
  const node = process.env.E2E_NODE_PROGRAM ?? process.execPath;
  for (const name of IMAGES) {
    const isShared = name === "cladding" || name === "node-env";
    if (!isShared && suites.every((suite) => suite === "takeover")) continue;
    // With the chart's own tag too, so that the command that `clad upgrade check` prints runs as it is.
    const tags = ["e2e", "next", VERSION].map((tag) => `localhost/${name}:${tag}`);
    await buildImage(name, { tags, node, output: join(dir, isShared ? "shared" : "install", `${name}.tar`) });
  }
  await writePauseImage(join(dir, "shared"));
  if (!suites.includes("takeover")) return;
  const { writeTakeoverImages } = await import("./takeover/images.ts");
  await writeTakeoverImages(join(dir, "takeover"), node);
}

async function onOwnNodes(): Promise<number> {
  const suites = suitesFor(process.argv.slice(2));
  const bin = await nodePrograms("Or set KUBECONFIG and E2E_IMAGE to use another cluster.");
  // Now, because the tests have no network to install it from.
  if (suites.includes("install")) await findMinio();

  const images = scratch();
  try {
    await writeImages(images.dir, suites);
    const statuses = suites.map((suite) =>
      onNewNode(
        suite,
        ["shared", suite === "takeover" ? suite : "install"].map((name) => join(images.dir, name)),
        bin,
      ),
    );
    return Math.max(...statuses);
  } finally {
    images.remove();
  }
}

process.exitCode = await (process.env.E2E_IMAGE ? onGivenCluster() : onOwnNodes()).catch((error: unknown) => {
  console.error(`Error: ${messageOf(error)}`);
  return 1;
});
