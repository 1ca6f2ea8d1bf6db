/** The schema of ConnectionSecretPropagation. */

import { z } from "zod";
import { dnsLabel, statusFields, subdomain, text } from "./fields.ts";

const secretRef = z.object({
  namespace: dnsLabel("The Secret's namespace."),
  name: subdomain("The Secret's name."),
});

export const propagationSpec = z.object({
  secretRef: z
    .object({ name: subdomain("The Secret's name.") })
    .describe(
      "The source Secret, in this namespace. The user who writes this spec must be allowed to read it.",
    ),
  propagateTo: z
    .array(
      z.object({
        secretRef: secretRef.describe("A target Secret. It receives the data once it has also consented."),
        sharedAt: z
          .string()
          .max(35)
          .meta({ format: "date-time" })
          .describe(
            "When consent was given. If the target's namespace name has been reused, consent applies to the tenant that had it at this time.",
          )
          .optional(),
      }),
    )
    .max(2000)
    .describe("The targets.")
    .optional(),
  onRevoke: z
    .enum(["Retain", "Clear"])
    .default("Retain")
    .describe("Whether a target that loses its consent keeps the last data, or is emptied."),
});

export const propagationStatus = z.object({
  ...statusFields,
  synced: text("How many of the targets have the source's data, such as `2/3`."),
  targets: z
    .array(
      secretRef.extend({
        state: z.string().describe("`Synced`, or the reason why the target has not received the data."),
      }),
    )
    .describe("Each target of propagateTo.")
    .optional(),
});
