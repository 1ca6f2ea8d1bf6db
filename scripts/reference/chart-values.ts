/** Generates the reference of chart values from the comments in each `values.yaml` and the types in its schema. */
import { isMap, isScalar, parseDocument, stringify, type YAMLMap } from "yaml";
import { blocks, code, prose, table } from "./markdown.ts";
import { alternativesOf, choicesOf, typeOf, type Schema } from "./schema.ts";

export interface Chart {
  name: string;
  /** The text of `values.yaml`. */
  values: string;
  /** The text of `values.schema.json`. */
  schema: string;
}

/** A value, or a section that contains further values. */
interface Value {
  path: string;
  comment: string;
  schema: Schema;
  defaultValue: unknown;
  children: Value[];
}

/** A default that is longer than this is shown in a code block below its table. */
const MAX_INLINE_DEFAULT = 60;

const INTRODUCTION = `This page lists the values of Cladding's two Helm charts. [Install Cladding on a cluster](../guides/operators/install.md)
shows how to use them.`;

/** Returns the page. Throws if a value has no comment, or is missing from its chart's schema. */
export function chartValuesPage(charts: Chart[]): string {
  return blocks("# Chart values", INTRODUCTION, ...charts.map(chartSection));
}

function chartSection({ name, values, schema }: Chart): string {
  const { contents } = parseDocument(values);
  if (!isMap(contents)) throw new Error(`The values of the chart ${name} must be a map.`);
  const all = valuesIn(contents, JSON.parse(schema) as Schema, "");
  return blocks(
    `## The chart ${name}`,
    valueTable(all.filter(({ children }) => children.length === 0)),
    ...all
      .filter(({ children }) => children.length > 0)
      .map(({ path, comment, children }) =>
        blocks(`### ${path}`, prose(comment), valueTable(children.flatMap(flatten))),
      ),
  );
}

function valuesIn(map: YAMLMap, parent: Schema, prefix: string): Value[] {
  const defaults = map.toJSON() as Record<string, unknown>;
  return map.items.map(({ key, value }, index) => {
    if (!isScalar(key)) throw new Error(`The keys in the chart's values must be plain: ${prefix}`);
    const name = String(key.value);
    const path = prefix + name;
    const schema = fieldsOf(parent)[name];
    if (!schema) throw new Error(`The chart value ${path} is missing from scripts/values-schema.ts.`);

    // The parser attaches the comment above a map's first key to the map.
    const comment = lastParagraphOf(key.commentBefore ?? (index === 0 ? map.commentBefore : "") ?? "");
    const isSection = isMap(value) && Object.keys(fieldsOf(schema)).length > 0;
    const children = isSection ? valuesIn(value, schema, `${path}.`) : [];
    if (children.length === 0 && !comment) {
      throw new Error(`The chart value ${path} has no description. Add a comment above it in values.yaml.`);
    }
    return { path, comment, schema, defaultValue: defaults[name], children };
  });
}

/** Returns the lines of a comment after its last blank line. Earlier lines, such as a file's header, are not about the value. */
function lastParagraphOf(comment: string): string {
  return comment.split("\n\n").at(-1) ?? "";
}

function fieldsOf(schema: Schema): Record<string, Schema> {
  return alternativesOf(schema)[0]?.properties ?? {};
}

/** Returns a value and everything inside it. A section is included only if it has a comment. */
function flatten(value: Value): Value[] {
  return [...(value.comment ? [value] : []), ...value.children.flatMap(flatten)];
}

function valueTable(values: Value[]): string {
  const isLong = ({ defaultValue, children }: Value) =>
    children.length === 0 && JSON.stringify(defaultValue).length > MAX_INLINE_DEFAULT;
  const defaultOf = (value: Value) => {
    if (value.children.length > 0) return "";
    return isLong(value) ? "See below" : code(JSON.stringify(value.defaultValue));
  };
  const rows = values.map((value) => [
    code(value.path),
    typeOf(value.schema),
    defaultOf(value),
    `${prose(value.comment)} ${choicesOf(value.schema)}`.trim(),
  ]);
  return blocks(
    table(["Value", "Type", "Default", "Description"], rows),
    ...values
      .filter(isLong)
      .map(({ path, defaultValue }) =>
        blocks(`The default of ${code(path)} is:`, `\`\`\`yaml\n${stringify(defaultValue)}\`\`\``),
      ),
  );
}
