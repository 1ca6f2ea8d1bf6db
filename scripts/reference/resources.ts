/** Generates the reference of resource fields from the CRDs. */
import { slug } from "github-slugger";
import { parse } from "yaml";
import { blocks, code, prose, sentence, table } from "./markdown.ts";
import { choicesOf, typeOf, type Schema } from "./schema.ts";

interface CrdSpec {
  group: string;
  scope: string;
  names: { kind: string; plural: string; shortNames?: string[] };
  versions: { name: string; schema: { openAPIV3Schema: Schema } }[];
}

const INTRODUCTION = `This page lists the fields of Cladding's custom resources. \`kubectl explain\` shows the same descriptions.
In a field's path, \`[]\` stands for each item of a list. A field that is marked as required is needed only if its parent is
present. Where a field holds one of Kubernetes' own types, such as a pod spec, see the Kubernetes documentation for the fields inside it.`;

/** Returns the page, given the YAML of each CRD. */
export function resourcesPage(crds: string[]): string {
  const specs = crds
    .map((yaml) => (parse(yaml) as { spec: CrdSpec }).spec)
    .sort((a, b) => a.names.kind.localeCompare(b.names.kind, "en"));
  const index = specs.map(({ group, scope, names, versions }) => [
    `[${names.kind}](#${slug(names.kind)})`,
    versions.map(({ name }) => code(`${group}/${name}`)).join(", "),
    scope,
    [names.plural, ...(names.shortNames ?? [])].map(code).join(", "),
  ]);
  return blocks(
    "# Resources",
    INTRODUCTION,
    table(["Kind", "API version", "Scope", "Names for kubectl"], index),
    ...specs.flatMap(({ names, versions }) =>
      versions.map(({ schema }) => kindSection(names.kind, schema.openAPIV3Schema)),
    ),
  );
}

function kindSection(kind: string, schema: Schema): string {
  const fieldTable = (name: string) => {
    const part = schema.properties?.[name];
    if (!part) return "";
    const rows = fieldRows(part, name);
    return blocks(`### ${kind} ${name}`, rulesOf(part), table(["Field", "Type", "Description"], rows));
  };
  return blocks(
    `## ${kind}`,
    sentence(schema.description ?? ""),
    rulesOf(schema),
    fieldTable("spec"),
    fieldTable("status"),
  );
}

/** Returns a row for each field inside a schema, at any depth. */
function fieldRows(schema: Schema, path: string): string[][] {
  if (schema.items) return fieldRows(schema.items, `${path}[]`);
  if (isKubernetesType(schema)) return [];
  return Object.entries(schema.properties ?? {}).flatMap(([name, field]) => [
    [
      code(`${path}.${name}`),
      typeOf(field) + (schema.required?.includes(name) ? ", required" : ""),
      describe(field),
    ],
    ...fieldRows(field, `${path}.${name}`),
  ]);
}

/**
 * Whether a schema stands for one of Kubernetes' own types. Such a schema keeps unknown fields, and lists only the
 * few fields that it validates, without descriptions. A table of those would look like a complete list.
 */
function isKubernetesType(schema: Schema): boolean {
  const fields = Object.values(schema.properties ?? {});
  return (
    Boolean(schema["x-kubernetes-preserve-unknown-fields"]) && !fields.some((field) => field.description)
  );
}

function describe(field: Schema): string {
  const { items, minimum, maximum, maxLength, maxItems } = field;
  return [
    sentence(field.description ?? ""),
    items?.description ? `Each item: ${sentence(items.description)}` : "",
    choicesOf(items ?? field),
    field.default === undefined ? "" : `Default: ${code(JSON.stringify(field.default))}.`,
    minimum === undefined ? "" : `Minimum: ${minimum}.`,
    maximum === undefined ? "" : `Maximum: ${maximum}.`,
    maxLength === undefined ? "" : `At most ${maxLength} characters.`,
    maxItems === undefined ? "" : `At most ${maxItems} items.`,
    rulesOf(field),
    rulesOf(items ?? {}),
  ]
    .filter((part) => part !== "")
    .join(" ");
}

/** Returns the messages of a schema's validation rules. */
function rulesOf(schema: Schema): string {
  const messages = (schema["x-kubernetes-validations"] ?? []).flatMap(({ message }) => message ?? []);
  return messages.map((message) => `Rule: ${prose(message).replace(/\.$/, "")}.`).join(" ");
}
