/** The schema of Package. */

import { z } from "zod";
import { LITERAL_LIMIT } from "../names.ts";
import { environmentReference, rules, statusFields, text } from "./fields.ts";

/** The length in base64 of the largest literal. Its last group then holds a single byte. */
const MAX_LITERAL_LENGTH = Math.ceil(LITERAL_LIMIT / 3) * 4;

const checksum = z
  .object({ type: text("`sha256`."), sum: text("The digest in lower-case hexadecimal.") })
  .describe("Checked after a download from `url`.")
  .meta(
    rules([
      "self.?type.orValue('') == 'sha256' || (self.?type.orValue('') == '' && self.?sum.orValue('') == '')",
      "the checksum type must be sha256",
    ]),
  );

const oci = z.object({
  image: z.string().min(1).describe("The image's reference."),
  digest: z
    .string()
    .regex(/^(sha256:[a-f0-9]{64})?$/)
    .describe("Pins the image's content.")
    .optional(),
  subPath: text("The folder of the image that holds the code."),
  imagePullSecrets: z
    .array(z.object({ name: text("The Secret's name.") }))
    .describe("Secrets to pull the image with.")
    .optional(),
});

const archive = z
  .object({
    type: z
      .enum(["", "literal", "url", "oci"])
      .describe("For information only. Cladding uses whichever of literal, url and oci is set.")
      .optional(),
    literal: z
      .string()
      .max(MAX_LITERAL_LENGTH)
      .regex(/^[A-Za-z0-9+/\r\n]*={0,2}[\r\n]*$/)
      .describe("The content itself in base64, up to 256 KiB.")
      .meta(
        rules([
          `size(self) < ${MAX_LITERAL_LENGTH} || self.endsWith('==')`,
          "a literal may hold 256 KiB at most",
        ]),
      )
      .optional(),
    url: text("Where to download the content."),
    checksum: checksum.optional(),
    oci: oci.describe("An OCI image that holds the content.").optional(),
  })
  .meta(rules(["!has(self.oci) || self.?url.orValue('') == ''", "give at most one of literal, url, or oci"]));

export const packageSpec = z.object({
  environment: environmentReference,
  source: archive.describe("The source archive, which the Environment's builder builds.").optional(),
  deployment: archive.describe("The code that the runtime loads: one file, or a zip archive.").optional(),
  buildcmd: text("Overrides the Environment's build command."),
});

export const packageStatus = z.object({
  ...statusFields,
  buildstatus: z
    .enum(["", "pending", "running", "succeeded", "failed", "none"])
    .default("pending")
    .describe("`none` when there is nothing to build."),
  buildlog: text("The end of the last build's output."),
  basis: text(
    "Digests of the deployment archive and of the source that it was stored with. If only the source changes, it is built.",
  ),
  failedInputs: text(
    "A digest of the inputs of the last build, if it failed. The same inputs are not built again.",
  ),
  lastUpdateTimestamp: z
    .string()
    .meta({ format: "date-time" })
    .nullable()
    .describe("When buildstatus last changed.")
    .optional(),
});
