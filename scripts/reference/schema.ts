/** Describes the types in a JSON Schema. The CRDs and the charts' values both have such a schema. */
import { code } from "./markdown.ts";

/** The keywords of JSON Schema, and of Kubernetes' extensions to it, that the reference shows. */
export interface Schema {
  type?: string | string[];
  description?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  required?: string[];
  anyOf?: Schema[];
  enum?: unknown[];
  default?: unknown;
  format?: string;
  minimum?: number;
  maximum?: number;
  maxLength?: number;
  maxItems?: number;
  "x-kubernetes-int-or-string"?: boolean;
  "x-kubernetes-preserve-unknown-fields"?: boolean;
  "x-kubernetes-validations"?: { message?: string }[];
}

/** Returns the alternatives that a schema allows, other than null. */
export function alternativesOf(schema: Schema): Schema[] {
  if (schema.anyOf) return schema.anyOf.flatMap(alternativesOf);
  const types = Array.isArray(schema.type) ? schema.type : [schema.type];
  return types.filter((type) => type !== "null").map((type) => ({ ...schema, type }));
}

/** Returns the name of a schema's type, such as "list of string". */
export function typeOf(schema: Schema): string {
  return [...new Set(alternativesOf(schema).map(singleTypeOf))].join(" or ");
}

function singleTypeOf(schema: Schema): string {
  const { type, items, additionalProperties: values } = schema;
  if (schema["x-kubernetes-int-or-string"]) return "integer or string";
  if (items) return `list of ${typeOf(items)}`;
  if (typeof values === "object" && !schema.properties) return `map of ${typeOf(values)}`;
  return type ? String(type) : "any";
}

/** Returns a sentence that lists the allowed values, or an empty string if the schema has no such list. */
export function choicesOf(schema: Schema): string {
  const [only, ...others] = alternativesOf(schema);
  if (!only?.enum || others.length > 0) return "";
  return `One of ${only.enum.map((choice) => code(choice === "" ? '""' : String(choice))).join(", ")}.`;
}
