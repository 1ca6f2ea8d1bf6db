import { z } from "zod";
import { container, podSpec, resources } from "./core-types.ts";
import { count, flag, rules, text } from "./fields.ts";

const overrides = (subject: string) => ({
  container: container.describe(`Merged over the ${subject} container.`).optional(),
  podspec: podSpec.describe(`Merged over the ${subject} pod.`).optional(),
});

export const environmentSpec = z.object({
  version: z
    .int()
    .min(1)
    .max(3)
    .describe(
      "The runtime's interface. 1: one file and no builder. 2: archives and builders. 3: also poolsize.",
    )
    .meta(rules(["self == oldSelf", "version cannot be changed; create another Environment"])),
  runtime: z
    .object({
      image: z.string().describe("The image that loads and runs functions."),
      ...overrides("runtime"),
    })
    .describe("What runs the functions."),
  builder: z
    .object({
      image: text("The image that builds source archives. Empty means none."),
      command: text("The build command for Packages that give none."),
      ...overrides("builder"),
    })
    .describe("What turns source archives into deployable ones.")
    .optional(),
  allowedFunctionsPerContainer: z
    .enum(["", "single", "infinite"])
    .describe("Whether one pod holds one function (the default) or many.")
    .optional(),
  allowAccessToExternalNetwork: flag("Fission's setting for Istio. It has no effect."),
  resources: resources.describe("Resources of the runtime container.").optional(),
  poolsize: count("Warm pods kept waiting for a function. Versions 1 and 2 always have 3."),
  terminationGracePeriod: count(
    "Seconds that an evicted pod may go on answering requests that it has taken. 30 when 0.",
  ),
  keeparchive: flag("Hands a zip to the runtime as it is, without unpacking it."),
  imagepullsecret: text("The Secret to pull the runtime and builder images with."),
});
