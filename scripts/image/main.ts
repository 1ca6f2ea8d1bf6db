/** Implements `npm run image`, which builds an image archive without Docker. */

import { Argument, Command } from "commander";
import { messageOf } from "../../src/base/errors.ts";
import { VERSION } from "../../src/base/version.ts";
import { onPath } from "../../src/local/paths.ts";
import { buildImage, IMAGES, type ImageName } from "./images.ts";

await new Command("npm run image --")
  .description("Writes a loadable image archive from this machine's Node.js or Python, without Docker.")
  .addArgument(
    new Argument(
      "[image]",
      "Cladding itself, its Python runtime, or a replacement for one of Fission's images",
    )
      .choices(IMAGES)
      .default("cladding"),
  )
  .option("--tag <name>", `the image's full name (default localhost/IMAGE:${VERSION})`)
  .option("--output <file>", "where to write the archive (default dist/IMAGE.tar)")
  .option("--node <program>", "the Node.js to put into the image (default: the one that runs this script)")
  .option("--tini <program>", "the tini to put into the image (default: the one on PATH)")
  .action(
    async (name: ImageName, options: { tag?: string; output?: string; node?: string; tini?: string }) => {
      const {
        tag = `localhost/${name}:${VERSION}`,
        output = `dist/${name}.tar`,
        node = process.execPath,
        tini = (await onPath("tini"))[0],
      } = options;
      await buildImage(name, { tags: [tag], output, node, tini });
      console.log(`Wrote ${tag} to ${output}`);
    },
  )
  .parseAsync()
  .catch((error: unknown) => {
    console.error(`Error: ${messageOf(error)}`);
    process.exitCode = 1;
  });
