/** Writes the image archives that the test nodes load. */

import { join } from "node:path";
import { buildImages, IMAGES } from "../../scripts/image/images.ts";
import { VERSION } from "../../src/base/version.ts";
import { succeed, words } from "../support/commands.ts";
import { buildRelease } from "../support/release.ts";
import { shippedNode, shippedTini } from "../support/tools.ts";
import { writePauseImage } from "./node/launch.ts";
import type { Suite } from "./suites.ts";

const SHARED: typeof IMAGES = ["cladding", "node-env"];

async function writeOwnImages(folder: string, node: string, names: typeof IMAGES): Promise<void> {
  // Add the chart's default tag too, so that the command that `clad upgrade check` prints runs unchanged.
  const tagsOf = (name: string) => ["e2e", "next", VERSION].map((tag) => `localhost/${name}:${tag}`);
  await buildImages(names, tagsOf, { node, tini: await shippedTini(), output: join(folder, "images.tar") });
}

const WRITERS = {
  async shared(folder: string, node: string) {
    await writeOwnImages(folder, node, SHARED);
    await writePauseImage(folder);
  },
  runtimes(folder: string, node: string) {
    return writeOwnImages(
      folder,
      node,
      IMAGES.filter((name) => !SHARED.includes(name)),
    );
  },
  async takeover(folder: string, node: string) {
    const { writeTakeoverImages } = await import("./takeover/images.ts");
    await writeTakeoverImages(folder, node);
  },
  async release(folder: string, node: string) {
    const { dir } = await buildRelease();
    for (const name of SHARED) {
      const paths = ["--node", node, "--output", join(folder, `${name}.tar`)];
      await succeed(words(`npm run image -- ${name} --tag localhost/${name}:released`, paths), { cwd: dir });
    }
  },
};
type Group = keyof typeof WRITERS;

const EXTRA: Partial<Record<Suite, Group>> = {
  install: "runtimes",
  "stock-cli": "runtimes",
  takeover: "takeover",
  upgrade: "release",
};

/** Writes each image once, and returns a function that lists the archive folders of a suite. */
export async function writeImages(dir: string, suites: Suite[]): Promise<(suite: Suite) => string[]> {
  console.error("Building the images");
  const groupsOf = (suite: Suite): Group[] => (EXTRA[suite] ? ["shared", EXTRA[suite]] : ["shared"]);
  const node = await shippedNode();
  await Promise.all(
    [...new Set(suites.flatMap(groupsOf))].map((group) => WRITERS[group](join(dir, group), node)),
  );
  return (suite) => groupsOf(suite).map((group) => join(dir, group));
}
