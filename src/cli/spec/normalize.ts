/**
 * Converts equivalent spec documents to one canonical form. Fission reads specs into Go types, which accept
 * keys in any case and write null, "" and {} for unset fields. Real files are full of both.
 */

import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { methodsOf } from "../../api/defaults.ts";
import { Functions, HttpTriggers, type Fn, type HttpTrigger } from "../../api/kinds.ts";
import { hashObject, getOrCreate, isRecord } from "../../base/data.ts";
import type { FieldPath } from "./model.ts";
import { SPEC_SCHEMAS } from "./schemas.ts";

/** The part of JSON Schema that the CRDs use. */
interface JsonSchema {
  type?: string;
  properties?: Record<string, JsonSchema>;
  additionalProperties?: JsonSchema;
  items?: JsonSchema;
  required?: string[];
  enum?: unknown[];
  default?: unknown;
}

export interface NormalizeHooks {
  /** Called for a field that the schema does not have. The field is dropped. */
  onUnknownField?(path: FieldPath, known: string[]): void;
  onError?(path: FieldPath, message: string): void;
  typedAt?(path: FieldPath): string | undefined;
}

/** Fields that enable a feature by being present, even when they are empty. */
const PRESENCE_FIELDS = ["streaming", "tool", "corsConfig", "podspec"];

/**
 * Fields that are dropped silently, by parent path. The cluster adds them, or old releases of Fission wrote
 * them.
 */
const IGNORED: Record<string, string[]> = {
  "": ["apiversion", "kind", "status"],
  metadata: [
    ...["uid", "resourceversion", "generation", "creationtimestamp", "selflink", "managedfields"],
    ...["finalizers", "ownerreferences", "deletiontimestamp", "deletiongraceperiodseconds"],
  ],
  "spec.runtime": ["functionendpointport", "loadendpointpath", "loadendpointport"],
};

const jsonSchemas = new Map<string, JsonSchema>();

export function normalize(
  kind: string,
  document: unknown,
  hooks: NormalizeHooks = {},
): Record<string, unknown> {
  const schema = getOrCreate(
    jsonSchemas,
    kind,
    () =>
      z.toJSONSchema(SPEC_SCHEMAS[kind] ?? z.unknown(), { target: "openapi-3.0", io: "input" }) as JsonSchema,
  );
  const object = normalizeValue(document, schema, [], hooks) as Record<string, unknown>;
  if (!isRecord(object.spec)) return object;
  if (kind === Functions.kind) normalizeFunction(object as unknown as Fn);
  if (kind === HttpTriggers.kind) normalizeRoute(object as unknown as HttpTrigger);
  return object;
}

function normalizeFunction(fn: Fn): void {
  const { spec } = fn;
  const ExecutorType = spec.InvokeStrategy?.ExecutionStrategy?.ExecutorType ?? "poolmgr";
  spec.InvokeStrategy = {
    StrategyType: "execution",
    ExecutionStrategy: { ...spec.InvokeStrategy?.ExecutionStrategy, ExecutorType },
  };
  if (ExecutorType === "container")
    Object.assign(spec, { environment: { ...spec.environment }, package: { ...spec.package } });
  // The API server rejects duplicate names in these lists.
  for (const list of ["secrets", "configmaps"] as const) {
    const references = spec[list];
    if (Array.isArray(references))
      spec[list] = [...new Map(references.map((each) => [hashObject(each), each])).values()];
  }
  // This field tracks the Package in the cluster, so a value in the file is ignored.
  delete (spec.package as Fn["spec"]["package"] | undefined)?.packageref?.resourceversion;
}

function normalizeRoute(trigger: HttpTrigger): void {
  if (!trigger.spec.method || !Array.isArray(trigger.spec.methods ?? [])) return;
  trigger.spec.methods = methodsOf(trigger) as HttpTrigger["spec"]["methods"];
  delete trigger.spec.method;
}

function normalizeValue(value: unknown, schema: JsonSchema, path: FieldPath, hooks: NormalizeHooks): unknown {
  if (Array.isArray(value))
    return value.flatMap((item, i) =>
      item === null ? [] : [normalizeValue(item, schema.items ?? {}, [...path, i], hooks)],
    );
  if (isRecord(value))
    return (schema.type ?? "object") === "object" ? normalizeRecord(value, schema, path, hooks) : value;
  if (typeof value === "string" && value.includes("\uFFFD"))
    hooks.onError?.(path, "This is not UTF-8. Save the file as UTF-8.");

  const typed = hooks.typedAt?.(path) ?? String(value);
  // An environment variable's value is a string too. It is in a part of the pod spec that the schemas do not
  // describe.
  if (schema.type === "string" || (path.at(-1) === "value" && path.at(-3) === "env"))
    return schema.enum?.find((choice) => String(choice).toLowerCase() === typed.toLowerCase()) ?? typed;
  if (schema.type === "integer" && typeof value === "string" && /^-?\d+$/.test(value)) return Number(value);
  if (schema.type === "boolean" && /^(true|false)$/i.test(typed)) return typed.toLowerCase() === "true";
  return value;
}

function normalizeRecord(
  record: Record<string, unknown>,
  schema: JsonSchema,
  path: FieldPath,
  hooks: NormalizeHooks,
) {
  const { properties = {}, required = [] } = schema;
  const others = schema.type ? schema.additionalProperties : {};
  const known = Object.keys(properties);
  const fields = new Map<string, unknown>();

  for (const [rawKey, raw] of Object.entries(record).filter(
    ([, value]) => value !== null && value !== undefined,
  )) {
    const key = known.find((each) => each.toLowerCase() === rawKey.toLowerCase());
    const at = [...path, key ?? rawKey];
    if (key === undefined) {
      if (others) fields.set(rawKey, normalizeValue(raw, others, at, hooks));
      else if (!isIgnored(at)) hooks.onUnknownField?.(at, known);
      continue;
    }
    const typedAt = (inner: FieldPath) => hooks.typedAt?.(inner.with(path.length, rawKey));
    const value = normalizeValue(raw, properties[key] ?? {}, at, { ...hooks, typedAt });
    if (isUnset(value) && !(isRecord(value) && [...required, ...PRESENCE_FIELDS].includes(key))) continue;
    if (fields.has(key) && !isDeepStrictEqual(fields.get(key), value))
      hooks.onError?.([...path, rawKey], `${key} is given twice, in two spellings. Remove one.`);
    fields.set(key, value);
  }
  const defaults = Object.entries(properties).filter(
    ([key, field]) => "default" in field && !fields.has(key),
  );
  return Object.fromEntries([...fields, ...defaults.map(([key, field]) => [key, field.default] as const)]);
}

function isIgnored(path: FieldPath): boolean {
  return IGNORED[path.slice(0, -1).join(".")]?.includes(String(path.at(-1)).toLowerCase()) ?? false;
}

function isUnset(value: unknown): boolean {
  return value === "" || (typeof value === "object" && Object.keys(value ?? {}).length === 0);
}
