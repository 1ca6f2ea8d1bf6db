/** The schema of Environment. */

import { z } from "zod";
import { RUNTIME_NAMES } from "../runtimes.ts";
import { container, podSpec, resources } from "./core-types.ts";
import { count, flag, rules, text } from "./fields.ts";

/** Matches the images of Fission's language runtimes. */
const FISSION_RUNTIME_IMAGE = /(^|\/)fission\/[^/]+-env/;

const overrides = (subject: string) => ({
  container: container.describe(`Merged over the ${subject} container.`).optional(),
  podspec: podSpec.describe(`Merged over the ${subject} pod.`).optional(),
});

export const environmentSpec = z
  .object({
    version: z
      .int()
      .min(1)
      .max(3)
      .describe(
        "The version of the runtime's interface. Version 1 takes one file and has no builder. Version 2 adds archives and builders. Version 3 adds poolsize.",
      )
      .meta(rules(["self == oldSelf", "version cannot be changed; create another Environment"])),
    runtime: z
      .object({
        name: z
          .enum(RUNTIME_NAMES)
          .describe("A built-in runtime. It comes with a builder, and needs no image.")
          .optional(),
        image: text(
          "The image that loads and runs functions. With `name`, it must be built from that runtime's image.",
        ),
        ...overrides("runtime"),
      })
      .describe("The container that runs the functions.")
      .meta(
        rules(
          // An empty image is valid, because `container` or `podspec` can give the image.
          ["has(self.name) || has(self.image)", "set name to node, python or binary, or set image"],
          [
            `!has(self.name) || !has(self.image) || !self.image.matches(r'${FISSION_RUNTIME_IMAGE.source}')`,
            "Fission's images have no built-in runtime, so set either name or this image",
          ],
          // Fission's CLI drops the fields that it does not know, and writes an empty image.
          [
            "!has(oldSelf.name) || has(self.name) || (oldSelf.?image.orValue('') == '' && self.?image.orValue('') != '')",
            "Fission's CLI drops name, so change this Environment with clad or kubectl. To leave the built-in runtime, first remove any image, and then replace name with image",
          ],
        ),
      ),
    builder: z
      .object({
        image: text(
          "The image that builds source archives. Empty means the builder of `runtime.name`, or else none.",
        ),
        command: text("The build command for Packages that have no buildcmd."),
        ...overrides("builder"),
      })
      .describe("The container that builds source archives into deployment archives.")
      .optional(),
    allowedFunctionsPerContainer: z
      .enum(["", "single", "infinite"])
      .describe(
        "`single` gives each function pods of its own, and `infinite` lets all functions share pods. By default, the runtimes `node` and `python` share pods between functions with the same Secrets, and others are `single`.",
      )
      .optional(),
    allowAccessToExternalNetwork: flag("Fission's setting for Istio. It has no effect."),
    resources: resources.describe("Resources of the runtime container.").optional(),
    poolsize: count(
      "The number of warm pods, which wait for a function to be loaded into them. Versions 1 and 2 always have 3.",
    ),
    idletimeout: count(
      "Seconds without a call or a build after which the pool and the builder shrink to zero. 0 means never. The default is 1800 with `runtime.name`, and otherwise 0.",
    ),
    terminationGracePeriod: count(
      "Seconds that an evicted pod has to finish its requests in flight. 0 means 30.",
    ),
    keeparchive: flag("Gives a zip archive to the runtime without unpacking it."),
    imagepullsecret: text("The Secret to pull the runtime and builder images with."),
  })
  .meta(rules(["!has(self.runtime.name) || self.version >= 2", "runtime.name needs version 2 or 3"]));
