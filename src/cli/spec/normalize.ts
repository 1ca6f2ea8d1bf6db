/**
 * Converts equivalent spec documents to one canonical form. Fission reads specs into Go types, which accept
 * keys in any case and write null, "" and {} for unset fields. Real files are full of both.
 */

import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { methodsOf } from "../../api/defaults.ts";
import { Functions, HttpTriggers, type Fn, type HttpTrigger } from "../../api/kinds.ts";
import { hashObject, getOrCreate, isRecord } from "../../base/data.ts";
import type { Path } from "./model.ts";
import { SHAPES } from "./schemas.ts";

/** The part of JSON Schema that the CRDs use. */
interface Shape {
  type?: string;
  properties?: Record<string, Shape>;
  additionalProperties?: Shape;
  items?: Shape;
  required?: string[];
  enum?: unknown[];
  default?: unknown;
}

export interface Listener {
  /** Called for a field that the schema does not have. The field is dropped. */
  unknown?(path: Path, known: string[]): void;
  wrong?(path: Path, message: string): void;
  typedAt?(path: Path): string | undefined;
}

/** Fields that enable a feature by being present, even when they are empty. */
const SWITCHES = ["streaming", "tool", "corsConfig", "podspec"];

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

const shapes = new Map<string, Shape>();

export function tidy(kind: string, document: unknown, listener: Listener = {}): Record<string, unknown> {
  const shape = getOrCreate(
    shapes,
    kind,
    () => z.toJSONSchema(SHAPES[kind] ?? z.unknown(), { target: "openapi-3.0", io: "input" }) as Shape,
  );
  const object = tidyValue(document, shape, [], listener) as Record<string, unknown>;
  if (!isRecord(object.spec)) return object;
  if (kind === Functions.kind) completeFunction(object as unknown as Fn);
  if (kind === HttpTriggers.kind) completeRoute(object as unknown as HttpTrigger);
  return object;
}

function completeFunction(fn: Fn): void {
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

function completeRoute(trigger: HttpTrigger): void {
  if (!trigger.spec.method || !Array.isArray(trigger.spec.methods ?? [])) return;
  trigger.spec.methods = methodsOf(trigger) as HttpTrigger["spec"]["methods"];
  delete trigger.spec.method;
}

function tidyValue(value: unknown, shape: Shape, path: Path, listener: Listener): unknown {
  if (Array.isArray(value))
    return value.flatMap((item, i) =>
      item === null ? [] : [tidyValue(item, shape.items ?? {}, [...path, i], listener)],
    );
  if (isRecord(value))
    return (shape.type ?? "object") === "object" ? tidyRecord(value, shape, path, listener) : value;
  if (typeof value === "string" && value.includes("\uFFFD"))
    listener.wrong?.(path, "This is not UTF-8. Save the file as UTF-8.");

  const typed = listener.typedAt?.(path) ?? String(value);
  // An environment variable's value is a string too. It is in a part of the pod spec that the schemas do not
  // describe.
  if (shape.type === "string" || (path.at(-1) === "value" && path.at(-3) === "env"))
    return shape.enum?.find((choice) => String(choice).toLowerCase() === typed.toLowerCase()) ?? typed;
  if (shape.type === "integer" && typeof value === "string" && /^-?\d+$/.test(value)) return Number(value);
  if (shape.type === "boolean" && /^(true|false)$/i.test(typed)) return typed.toLowerCase() === "true";
  return value;
}

function tidyRecord(record: Record<string, unknown>, shape: Shape, path: Path, listener: Listener) {
  const { properties = {}, required = [] } = shape;
  const others = shape.type ? shape.additionalProperties : {};
  const known = Object.keys(properties);
  const fields = new Map<string, unknown>();

  for (const [spelled, raw] of Object.entries(record).filter(
    ([, value]) => value !== null && value !== undefined,
  )) {
    const key = known.find((each) => each.toLowerCase() === spelled.toLowerCase());
    const at = [...path, key ?? spelled];
    if (key === undefined) {
      if (others) fields.set(spelled, tidyValue(raw, others, at, listener));
      else if (!isIgnored(at)) listener.unknown?.(at, known);
      continue;
    }
    const typedAt = (inner: Path) => listener.typedAt?.(inner.with(path.length, spelled));
    const value = tidyValue(raw, properties[key] ?? {}, at, { ...listener, typedAt });
    if (isUnset(value) && !(isRecord(value) && [...required, ...SWITCHES].includes(key))) continue;
    if (fields.has(key) && !isDeepStrictEqual(fields.get(key), value))
      listener.wrong?.([...path, spelled], `${key} is given twice, in two spellings. Remove one.`);
    fields.set(key, value);
  }
  const defaults = Object.entries(properties).filter(
    ([key, field]) => "default" in field && !fields.has(key),
  );
  return Object.fromEntries([...fields, ...defaults.map(([key, field]) => [key, field.default] as const)]);
}

function isIgnored(path: Path): boolean {
  return IGNORED[path.slice(0, -1).join(".")]?.includes(String(path.at(-1)).toLowerCase()) ?? false;
}

function isUnset(value: unknown): boolean {
  return value === "" || (typeof value === "object" && Object.keys(value ?? {}).length === 0);
}
