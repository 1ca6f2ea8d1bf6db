/** The schemas of ConnectionSecretPropagation, ConfigMapPropagation and TenantPropagation. */

import type { LabelSelector } from "kubernetes-types/meta/v1.js";
import { z } from "zod";
import { typedAs } from "./core-types.ts";
import { dnsLabel, rules, statusFields, subdomain, text, textMap, timestamp } from "./fields.ts";

type Kind = "Secret" | "ConfigMap";

const reference = (kind: Kind | "object") =>
  z.object({ namespace: dnsLabel(`The ${kind}'s namespace.`), name: subdomain(`The ${kind}'s name.`) });

const requirement = z
  .object({
    key: z.string().max(317).describe("The label's key."),
    operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]).describe("How the label is compared."),
    values: z.array(z.string().max(63)).max(64).describe("The values for `In` and `NotIn`.").optional(),
  })
  .meta(
    rules([
      "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
      "give values for In and NotIn, and only for those",
    ]),
  );

const tenantSelector = typedAs<LabelSelector>(
  z.object({
    matchLabels: textMap("Labels that a tenant must have."),
    matchExpressions: z.array(requirement).max(32).describe("Further requirements on its labels.").optional(),
  }),
);

const source = (kind: Kind) =>
  z
    .object({ name: subdomain(`The ${kind}'s name.`) })
    .describe(
      `The source ${kind}, in this namespace. The user who writes this spec must be allowed to read it.`,
    );

const target = (kind: Kind) =>
  reference(kind).describe(`A target ${kind}. It receives the data once it has also consented.`);

const sharedAt = timestamp(
  "When consent was given. If the target's namespace name has been reused, consent applies to the tenant that had it at this time.",
)
  .max(35)
  .optional();

const targets = <T extends z.ZodType>(item: T) => z.array(item).max(2000).describe("The targets.").optional();

const options = {
  tenants: tenantSelector
    .describe(
      "Offers the source to the tenants with these labels, or with `{}` to all. An administrator accepts with a TenantPropagation.",
    )
    .optional(),
  keys: z
    .array(
      z
        .string()
        .max(253)
        .regex(/^[-._a-zA-Z0-9]+$/),
    )
    .min(1)
    .max(256)
    .describe("The keys that are copied. Default: all.")
    .optional(),
  onRevoke: z
    .enum(["Retain", "Clear"])
    .default("Retain")
    .describe("Whether a target that loses its consent keeps the last data, or is emptied."),
};

export const propagationSpec = z.object({
  secretRef: source("Secret"),
  propagateTo: targets(z.object({ secretRef: target("Secret"), sharedAt })),
  ...options,
});

export const configMapPropagationSpec = z.object({
  configMapRef: source("ConfigMap"),
  propagateTo: targets(z.object({ configMapRef: target("ConfigMap"), sharedAt })),
  ...options,
});

export const tenantPropagationSpec = z.object({
  source: reference("object")
    .extend({ kind: z.enum(["Secret", "ConfigMap"]).describe("The object's kind.") })
    .describe("The object to copy. Its owner must offer it to the tenants."),
  targetName: subdomain("The name of the copies. Default: the source's name.").optional(),
  tenants: tenantSelector.describe(
    "The labels of the FissionTenants that get a copy. `{}` selects all tenants.",
  ),
  acceptedAt: timestamp(
    "When consent was given. If a namespace name has been reused, consent applies to the tenant that had it at this time.",
  )
    .max(35)
    .optional(),
});

const status = (description: string) =>
  z.object({
    ...statusFields,
    synced: text("How many of the targets have the source's data, such as `2/3`."),
    targets: z
      .array(
        reference("object").extend({
          state: z.string().describe("`Synced`, or the reason why the target has not received the data."),
        }),
      )
      .describe(description)
      .optional(),
  });

export const propagationStatus = status(
  "Up to 2,000 targets. Beyond that number, those that are in sync are left out first.",
);
export const tenantPropagationStatus = status("Up to 2,000 of the targets that are not in sync.");
