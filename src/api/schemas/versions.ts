/** The schemas of FunctionVersion and FunctionAlias. */

import { z } from "zod";
import { count, dnsLabel, integer, optionalLabel, rules, statusFields, text, timestamp } from "./fields.ts";
import { functionSpec, provisionedConcurrency, provisionedStatusFields } from "./function.ts";

export const versionSpec = z.object({
  functionName: dnsLabel("The Function that this is a version of."),
  functionUID: z
    .string()
    .describe(
      "The Function's UID at the time of publishing. A restore changes that UID, so Cladding finds versions by name.",
    ),
  functionGeneration: z.int().min(1).describe("The Function's generation at the time of publishing."),
  sequence: z.int().min(1).describe("The version's number. It counts from 1 for each Function."),
  snapshot: functionSpec
    .omit({ versioning: true })
    .describe("The Function's spec at the time of publishing. It names a copy of the Package."),
  packageDigest: z.string().describe("The digest of the code, as `sha256:HEX`."),
  publishedAt: timestamp("When the version was published."),
  envObservedGeneration: integer("The Environment's generation at the time of publishing."),
  envRuntimeImage: text("The Environment's image at the time of publishing."),
});

const isSet = (field: string) => `self.?${field}.orValue('') != ''`;

export const aliasSpec = z
  .object({
    functionName: dnsLabel("The Function whose versions the alias selects."),
    version: optionalLabel("The FunctionVersion that gets the requests."),
    packageDigest: z
      .string()
      .max(71)
      .regex(/^(sha256:[a-f0-9]{64})?$/)
      .describe("In place of `version`: selects the newest version that has this digest.")
      .optional(),
    weight: z
      .int()
      .min(0)
      .max(100)
      .describe("The percentage of requests that `version` gets. `secondaryVersion` gets the rest.")
      .optional(),
    secondaryVersion: optionalLabel("The FunctionVersion that gets the requests that `weight` leaves."),
    provisionedConcurrency: provisionedConcurrency.optional(),
  })
  .meta(
    rules(
      [
        `(${isSet("version")}) != (${isSet("packageDigest")})`,
        "give exactly one of version and packageDigest",
      ],
      [`!has(self.weight) || ${isSet("secondaryVersion")}`, "weight needs a secondaryVersion"],
      [
        `!(${isSet("secondaryVersion")}) || self.secondaryVersion != self.?version.orValue('')`,
        "secondaryVersion must differ from version",
      ],
    ),
  );

export const aliasStatus = z.object({
  ...statusFields,
  ...provisionedStatusFields,
  resolvedVersion: text("The version that routers use. It stays the same while the spec cannot be resolved."),
  resolvedSecondaryVersion: text("The secondary version that routers use."),
  resolvedWeight: count("The percentage of requests that routers send to `resolvedVersion`."),
  history: z
    .array(
      z.object({
        version: z.string().describe("The version's name."),
        packageDigest: text("The version's digest."),
        switchedAt: timestamp("When the alias left the version."),
      }),
    )
    .describe("The last 10 versions that the alias has left, oldest first.")
    .optional(),
});
