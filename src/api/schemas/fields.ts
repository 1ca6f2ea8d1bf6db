/**
 * Building blocks of the schemas. Go clients write "", 0 and null for what they leave unset,
 * so optional fields accept those, and readers treat them as absent.
 */
import { z } from "zod";
import { DNS_LABEL } from "../names.ts";

export const SUBDOMAIN = "[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*";

export const text = (description: string) => z.string().describe(description).optional();
export const flag = (description: string) => z.boolean().describe(description).optional();
export const integer = (description: string) => z.int().describe(description).optional();
export const count = (description: string) => z.int().min(0).describe(description).optional();
export const timestamp = (description: string) =>
  z.string().meta({ format: "date-time" }).describe(description);
export const textList = (description: string) => z.array(z.string()).describe(description).optional();
export const textMap = (description: string) =>
  z.record(z.string(), z.string()).describe(description).optional();

export const dnsLabel = (description: string) => z.string().max(63).regex(DNS_LABEL).describe(description);
export const subdomain = (description: string) =>
  z
    .string()
    .max(253)
    .regex(new RegExp(`^${SUBDOMAIN}$`))
    .describe(description);

const emptyOr = (pattern: string, maxLength: number) => (description: string) =>
  z
    .string()
    .max(maxLength)
    .regex(new RegExp(`^(${pattern})?$`))
    .describe(description)
    .optional();

export const optionalLabel = emptyOr(DNS_LABEL.source.slice(1, -1), 63);
export const optionalSubdomain = emptyOr(SUBDOMAIN, 253);
export const optionalHostPattern = emptyOr(`\\*|(\\*\\.)?${SUBDOMAIN}`, 253);
export const optionalPath = emptyOr("/.*", 2048);

/** CEL rules, as `[rule, message]` pairs, in the form that `.meta()` takes. */
export function rules(...pairs: [rule: string, message: string][]) {
  return { "x-kubernetes-validations": pairs.map(([rule, message]) => ({ rule, message })) };
}

export const ownNamespace = text("Must be empty or this object's own namespace.");

export const environmentReference = z
  .object({ namespace: ownNamespace, name: optionalLabel("The Environment's name.") })
  .describe("An Environment in this namespace.");

export const functionReference = z
  .object({
    type: z.enum(["name", "function-weights"]).describe("Whether `name` or `functionweights` applies."),
    name: optionalLabel("The Function's name."),
    alias: optionalLabel("A FunctionAlias of the Function, which selects the version to call."),
    version: optionalLabel(
      "The FunctionVersion to call. Without it and `alias`, the Function's present spec runs.",
    ),
    functionweights: z
      .record(z.string(), z.int())
      .nullable()
      .describe("Relative shares of the traffic, by Function name. Only an HTTPTrigger uses them.")
      .optional(),
  })
  .describe("The Function to call, in this namespace.")
  .meta(
    rules(
      ["self.type != 'name' || (has(self.name) && self.name != '')", "name is required when type is name"],
      ["self.?alias.orValue('') == '' || self.?version.orValue('') == ''", "give alias or version, not both"],
      [
        "self.type == 'name' || (self.?alias.orValue('') == '' && self.?version.orValue('') == '')",
        "alias and version need the type name",
      ],
    ),
  );

const condition = z.object({
  type: z.string().max(316).describe("What the condition is about."),
  status: z
    .enum(["True", "False", "Unknown"])
    .describe("False means that you must fix something. Unknown means that Cladding is still working on it."),
  reason: z.string().max(1024).describe("The cause, as a stable word for programs."),
  message: z.string().max(32768).describe("The cause and the fix, in readable form."),
  observedGeneration: count("The generation of the spec that this condition describes."),
  lastTransitionTime: timestamp("When the status last changed."),
});

export const statusFields = {
  observedGeneration: integer("The generation of the spec that this status describes."),
  conditions: z
    .array(condition)
    .describe("Whether the object works and, if not, why.")
    .meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] })
    .optional(),
};

export const plainStatus = z.object(statusFields);
