/** Builds the images of Fission's programs and of the load generator. */

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { writeImage, type Layer, type Source } from "../../../scripts/image/archive.ts";
import { filesUnder, nodeBase, shellBase, type Base } from "../../../scripts/image/host-files.ts";
import { IMAGE_USER } from "../../../src/api/names.ts";
import { LOAD_IMAGE } from "./objects.ts";
import { FISSION, fissionImage } from "./fission-install.ts";

type Files = [string, Source][];

/** Changes the function's source, so that its response shows that it went through a builder. */
const BUILD_SCRIPT = `#!/bin/sh
set -e
mkdir "$DEPLOY_PKG"
sed s/UNBUILT/built/ "$SRC_PKG/index.js" > "$DEPLOY_PKG/index.js"
`;

/** Writes the images to `folder`. Without `debug`, Fission does not log the signatures that it rejects. */
export async function writeTakeoverImages(folder: string, node: string, debug = true): Promise<void> {
  mkdirSync(folder, { recursive: true });
  const executable = (name: string, text: string): Source => {
    writeFileSync(join(folder, name), text, { mode: 0o755 });
    return { from: join(folder, name) };
  };
  const bundled = (name: string, entry: string): Source => {
    const { outputFiles } = buildSync({ entryPoints: [entry], bundle: true, platform: "node", write: false });
    return executable(name, `#!/usr/local/bin/node\n${outputFiles[0]!.text.replace(/^#!.*/, "")}`);
  };
  const program = (name: string, path = `/${name}`): Files => {
    const given = join(FISSION.dir, "bin", name);
    if (FISSION.isReal) return [[path, { from: given }]];
    if (existsSync(`${given}.ts`)) return [[path, bundled(name, `${given}.ts`)]];
    return [[path, { link: `/stand-in/bin/${name}` }], ...filesUnder(FISSION.dir, "/stand-in")];
  };
  const write = (tag: string, bases: Base[], files: Files, User?: string) => {
    const layers: Layer[] = [...bases.map(({ layer }) => layer), new Map(files)];
    const Env = [
      "PATH=/usr/local/bin:/usr/bin",
      `LD_LIBRARY_PATH=${bases.flatMap(({ libraries }) => libraries).join(":")}`,
      `DEBUG_ENV=${debug}`,
    ];
    const config = { Entrypoint: [files[0]![0]], Env, User };
    return writeImage({ layers, config }, [tag], join(folder, `${tag.replace(/\W/g, "-")}.tar`));
  };

  const [withNode, withShell] = [nodeBase(node), shellBase()];
  const bases = FISSION.isReal ? [withShell] : [withNode, withShell];
  await write(fissionImage("fission-bundle"), bases, program("fission-bundle"));
  // Only the fetcher's own user can read the fetched files. Fission's runtimes run as root, but Cladding's do
  // not.
  await write(fissionImage("fetcher"), bases, program("fetcher"), String(IMAGE_USER));
  await write(fissionImage("builder"), bases, [
    ...program("builder"),
    ["/usr/local/bin/build", executable("build", BUILD_SCRIPT)],
  ]);
  if (FISSION.isReal)
    await write(
      fissionImage("pre-upgrade-checks"),
      bases,
      program("preupgradechecks", "/pre-upgrade-checks"),
    );
  await write(LOAD_IMAGE, [withNode], [["/load", bundled("load", "test/e2e/takeover/load-program.ts")]]);
}
