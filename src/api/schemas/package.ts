import { z } from "zod";
import { LITERAL_LIMIT } from "../names.ts";
import { environmentReference, rules, statusFields, text } from "./fields.ts";

/** In base64, whose last group then holds a single byte. */
const LONGEST_LITERAL = Math.ceil(LITERAL_LIMIT / 3) * 4;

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
      .describe("For information: the field that is set decides.")
      .optional(),
    literal: z
      .string()
      .max(LONGEST_LITERAL)
      .regex(/^[A-Za-z0-9+/\r\n]*={0,2}[\r\n]*$/)
      .describe("The content itself in base64, up to 256 KiB.")
      .meta(
        rules([
          `size(self) < ${LONGEST_LITERAL} || self.endsWith('==')`,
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
  source: archive.describe("What the builder is given.").optional(),
  deployment: archive.describe("What the runtime is given: one file, or a zip.").optional(),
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
    "Digests of the deployment, and of the source that was beside it. A change of the source alone is built.",
  ),
  failedInputs: text("A digest of what the last build was given, if it failed. The same is not tried again."),
  lastUpdateTimestamp: z
    .string()
    .meta({ format: "date-time" })
    .nullable()
    .describe("When buildstatus last changed.")
    .optional(),
});
