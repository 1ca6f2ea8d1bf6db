/** Reads and edits hand-written YAML files, and tracks the line of each field. */

import { readFile, stat } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import {
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseAllDocuments,
  visit,
  type Alias,
  type Document,
  type Pair,
  type Tags,
  type YAMLMap,
} from "yaml";
import { isRecord } from "../../base/data.ts";
import { decodeText } from "../../base/decode-text.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { formatBytes, MIB } from "../../base/streams.ts";
import type { Diagnostics, FieldPath, SpecSource } from "./model.ts";

export interface YamlFile {
  path: string;
  items: YamlItem[];
  /** Returns the edited text of the file, with its comments and line endings preserved. */
  render(): string;
}

export interface YamlItem extends SpecSource {
  value: unknown;
  /** Returns the source text of a scalar, such as `1.10`. */
  typedAt(path: FieldPath): string | undefined;
  /** Edits only the fields in which `before` and `after` differ. */
  edit(before: object, after: object): void;
}

const MAX_FILE_BYTES = 32 * MIB;

/**
 * The limit on alias expansion. Nested aliases multiply, so a few lines could expand to billions of values.
 */
const MAX_ALIAS_COUNT = 10_000;

export async function readYaml(path: string, diagnostics: Diagnostics): Promise<YamlFile> {
  if ((await stat(path)).size > MAX_FILE_BYTES)
    throw new UserError(
      `${path} is larger than ${formatBytes(MAX_FILE_BYTES)}. Split it, or list it in .specignore.`,
    );
  const original = decodeText(await readFile(path));
  // Concatenated files can have a byte order mark in the middle. Fission ends a document at any line of
  // dashes.
  const text = original
    .replace(/\r\n?/g, "\n")
    .replace(/^\uFEFF/gm, "")
    .replace(/^-{4,}[ \t]*$/gm, "---");
  const lineCounter = new LineCounter();
  const documents = parseAllDocuments(text, {
    version: "1.1",
    customTags: withoutTimes,
    stringKeys: true,
    prettyErrors: false,
    lineCounter,
  });
  const lineAt = (offset: number) => lineCounter.linePos(offset).line;

  const items = documents.flatMap((document) => {
    const fail = (offset: number, message: string) => {
      const source = { file: path, lineOf: () => lineAt(offset) };
      diagnostics.error(source, [], `This is not valid YAML. ${message}.`);
      return [];
    };
    const [error] = document.errors;
    const noBreakSpace = error
      ? text.slice(document.range[0], document.range[2]).search(/(?<=^ *|:)\u00A0/m)
      : -1;
    if (noBreakSpace >= 0)
      return fail(
        document.range[0] + noBreakSpace,
        "It has a no-break space. Replace it with an ordinary space",
      );
    if (error) return fail(error.pos[0], error.message);
    const loop = aliasInItsAnchor(document);
    if (loop) return fail(loop.range?.[0] ?? 0, `The alias *${loop.source} is inside its own anchor`);
    try {
      return membersOf(document.toJS({ maxAliasCount: MAX_ALIAS_COUNT })).map(([root, value]) =>
        itemOf({ document, root, value, file: path, lineAt }),
      );
    } catch (error) {
      const tooMany = `Its aliases expand to more than ${MAX_ALIAS_COUNT} values. Use fewer nested aliases`;
      return fail(document.range[0], messageOf(error).replace(/^Excessive alias count.*/, tooMany));
    }
  });
  const render = () => {
    const texts = documents.map((document) => document.toString({ lineWidth: 0 }));
    const joined = texts.map((each, i) => (i === 0 || /^---/m.test(each) ? each : `---\n${each}`)).join("");
    return original.includes("\r\n") ? joined.replaceAll("\n", "\r\n") : joined;
  };
  return { path, items, render };
}

function aliasInItsAnchor(document: Document): Alias | undefined {
  let found: Alias | undefined;
  visit(document, {
    Alias(_, alias, ancestors) {
      const isAround = (anchored: unknown) => ancestors.some((each) => each === anchored);
      // Resolving an alias searches the whole document, so do it only if an ancestor has an anchor of that
      // name.
      const sameAnchor = ancestors.filter((each) => isNode(each) && each.anchor === alias.source);
      if (sameAnchor.length > 0 && isAround(alias.resolve(document))) found ??= alias;
    },
  });
  return found;
}

/** Removes the date and time tags. Kubernetes reads YAML 1.1, but keeps dates and `12:30` as strings. */
function withoutTimes(tags: Tags): Tags {
  return tags.filter(
    (tag) => typeof tag === "string" || !(tag.format === "TIME" || tag.tag.endsWith(":timestamp")),
  );
}

/**
 * Returns the objects of a document with their paths. A document is one object, or a list as `kubectl get`
 * and `clad ... list` print it.
 */
function membersOf(value: unknown): [FieldPath, unknown][] {
  if (Array.isArray(value)) return value.map((item, i) => [[i], item]);
  if (isRecord(value) && Array.isArray(value.items))
    return value.items.map((item, i) => [["items", i], item]);
  return value === null ? [] : [[[], value]];
}

function itemOf(location: {
  document: Document;
  root: FieldPath;
  value: unknown;
  file: string;
  lineAt: (offset: number) => number;
}): YamlItem {
  const { document, root, value, file, lineAt } = location;
  const find = (path: FieldPath) => {
    let node: unknown = document.contents;
    let offset = document.contents?.range?.[0] ?? 0;
    for (const step of [...root, ...path]) {
      const pair = isMap(node) ? pairAt(node, String(step)) : undefined;
      node = isSeq(node) ? node.items[Number(step)] : pair?.value;
      const mark = pair?.key ?? node;
      if (isNode(mark)) offset = mark.range?.[0] ?? offset;
      if (isAlias(node)) node = node.resolve(document);
    }
    return { node, offset };
  };
  return {
    file,
    value,
    lineOf: (path) => lineAt(find(path).offset),
    typedAt(path) {
      const { node } = find(path);
      return isScalar(node) ? node.source : undefined;
    },
    edit(before, after) {
      const { node } = find([]);
      if (isMap(node)) editMap(document, node, { ...before }, { ...after });
    },
  };
}

function pairAt({ items }: YAMLMap, key: string): Pair | undefined {
  return (
    items.find((pair) => String(pair.key) === key) ??
    items.find((pair) => String(pair.key).toLowerCase() === key.toLowerCase())
  );
}

function editMap(
  document: Document,
  map: YAMLMap,
  before: Record<string, unknown>,
  after: Record<string, unknown>,
): void {
  for (const key of Object.keys({ ...before, ...after })) {
    const [was, is, pair] = [before[key], after[key], pairAt(map, key)];
    if (isDeepStrictEqual(was, is)) continue;
    if (is === undefined) map.delete(pair?.key);
    else if (isMap(pair?.value) && isRecord(was) && isRecord(is)) editMap(document, pair.value, was, is);
    else
      map.set(pair?.key ?? document.createNode(key), typeof is === "object" ? document.createNode(is) : is);
  }
}
