/** What the annotations of a Secret agree to. Only names count, so consent outlives a backup and restore. */
import { isDnsLabel } from "../api/names.ts";
import { keyOf, type KubeObject, type Ref } from "../kube/objects.ts";

/** Crossplane's releases wrote the shorter word, and its design the longer. We write the first. */
const DOMAINS = ["propagation.crossplane.io", "propagate.crossplane.io"] as const;

/** Crossplane's first form, which named one target. `namespace` or `name` follows. */
const ONE_TO_ONE = { to: "crossplane.io/propagate-to-", from: "crossplane.io/propagate-from-" };

const FROM_PREFIXES = [...DOMAINS.map((domain) => `from.${domain}/`), ONE_TO_ONE.from];
/** When consent was given. It matters only where a namespace's name has been reused: it says which tenant was meant. */
export const Dated = {
  /** On a source: `namespace/name=time` for each target, with commas between. */
  shares: "cladding.dev/shared-at",
  /** On a target. */
  acceptance: "cladding.dev/accepted-at",
} as const;

const SECRET_NAME = /^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/;

export type Annotations = Record<string, string>;

/** For a merge patch: `null` removes an annotation. */
export type AnnotationChanges = Record<string, string | null>;

export type SourceClaim = { source: Ref } | { source?: undefined; problem: string };

export interface Grants {
  /** The targets that are named outright, by `namespace/name`. */
  named: Map<string, Ref>;
  /** Keys such as `team-a-db: "true"`, by that ending, each with every way to read it. */
  plain: Map<string, { key: string; readings: Ref[] }>;
  /** The keys of annotations that name nobody, in whole or in part. */
  malformed: string[];
}

export function isConsentAnnotation(key: string): boolean {
  if (key === Dated.shares || key === Dated.acceptance) return true;
  return /^((to|from)\.propagat(e|ion)\.crossplane\.io(\/|$)|crossplane\.io\/propagate-)/.test(key);
}

/** `namespace/name`, or `undefined` if it is not that. */
export function parseRef(text: string): Ref | undefined {
  const [namespace = "", name = "", ...more] = text.trim().split("/");
  return isDnsLabel(namespace) && SECRET_NAME.test(name) && more.length === 0
    ? { namespace, name }
    : undefined;
}

/** The source that a Secret asks to receive, or `undefined` if it asks for none. */
export function sourceOf(secret: KubeObject): SourceClaim | undefined {
  const annotations = secret.metadata?.annotations;
  if (!annotations) return undefined;
  const valuesOf = (field: string) => [
    ...new Set(FROM_PREFIXES.flatMap((prefix) => annotations[prefix + field]?.trim() || [])),
  ];
  const [[namespace, otherNamespace], [name, otherName]] = [valuesOf("namespace"), valuesOf("name")];

  if (!namespace && !name) return undefined;
  if (otherNamespace || otherName)
    return {
      problem:
        "This Secret's from.propagation and from.propagate annotations name different sources. Remove one.",
    };
  if (!namespace || !name)
    return { problem: `Add the annotation ${FROM_PREFIXES[0]}${name ? "namespace" : "name"}.` };
  const source = parseRef(`${namespace}/${name}`);
  return source
    ? { source }
    : { problem: `${FROM_PREFIXES[0]}namespace and /name must be the names of a namespace and a Secret.` };
}

export function sourceRefOf(secret: KubeObject | undefined): Ref | undefined {
  return secret && sourceOf(secret)?.source;
}

/** A source with a thousand targets is asked once for each. */
const grantsCache = new WeakMap<Annotations, Grants>();

/** The union of every form. The value of an annotation decides, whatever its key ends in. */
export function grantsOf(source: KubeObject): Grants {
  const annotations = source.metadata?.annotations ?? {};
  const grants = grantsCache.get(annotations) ?? parseGrants(annotations);
  grantsCache.set(annotations, grants);
  return grants;
}

function parseGrants(annotations: Annotations): Grants {
  const grants: Grants = { named: new Map(), plain: new Map(), malformed: [] };
  for (const [key, value] of Object.entries(annotations)) {
    const readings = value.trim() === "true" ? plainKeyCandidates(key) : [];
    if (readings.length > 0) grants.plain.set(suffixOf(key) ?? "", { key, readings });
    const targets = readings.length > 0 ? [] : itemsOf(key, annotations).map(parseRef);
    for (const target of targets) if (target) grants.named.set(keyOf(target), target);
    if (targets.includes(undefined)) grants.malformed.push(key);
  }
  return grants;
}

/** What one annotation names, as text. It is empty for one that is no grant. */
function itemsOf(key: string, annotations: Annotations): string[] {
  const value = annotations[key] ?? "";
  if (key === `${ONE_TO_ONE.to}name`)
    return [`${annotations[`${ONE_TO_ONE.to}namespace`]?.trim() ?? ""}/${value.trim()}`];
  if (isList(key)) return value.split(",").flatMap((item) => item.trim() || []);
  return suffixOf(key) === undefined ? [] : [value];
}

function isList(key: string): boolean {
  return DOMAINS.some((domain) => key === `to.${domain}`);
}

function suffixOf(key: string): string | undefined {
  const domain = DOMAINS.find((each) => key.startsWith(`to.${each}/`));
  return domain && key.slice(`to.${domain}/`.length);
}

function plainKeyCandidates(key: string): Ref[] {
  const suffix = suffixOf(key) ?? "";
  return [...suffix.matchAll(/-/g)].flatMap(
    ({ index }) => parseRef(`${suffix.slice(0, index)}/${suffix.slice(index + 1)}`) ?? [],
  );
}

/** By `namespace/name`. */
export function shareDates(annotations: Annotations = {}): Map<string, string> {
  const items = (annotations[Dated.shares] ?? "").split(",").map((item) => item.trim().split("="));
  return new Map(items.flatMap(([target = "", date]) => (date ? [[target, date] as const] : [])));
}

/** Dates the grants to these targets, or without `date` takes their dates out. */
export function withShareDates(annotations: Annotations, targets: Ref[], date?: string): AnnotationChanges {
  const dates = shareDates(annotations);
  for (const target of targets.map(keyOf)) {
    if (date) dates.set(target, date);
    else dates.delete(target);
  }
  return { [Dated.shares]: [...dates].map((pair) => pair.join("=")).join(",") || null };
}

/** The key with which a source allows `target`. It is Crossplane's, FNV-1a of namespace and name, unless that is taken. */
export function grantKey(target: Ref, taken: Annotations = {}): string {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(target.namespace + target.name))
    hash = Math.imul(hash ^ byte, 0x01000193) >>> 0;
  const key = `to.${DOMAINS[0]}/${hash.toString(16)}`;
  for (let attempt = 1; ; attempt++) {
    const candidate = attempt === 1 ? key : `${key}-${attempt}`;
    if ((taken[candidate] ?? keyOf(target)) === keyOf(target)) return candidate;
  }
}

/** Takes `target` out of every form that names it. A plain key goes if it can be read as `target`. */
export function withoutGrant(annotations: Annotations, target: Ref): AnnotationChanges {
  const isTarget = (item: string) => item.trim() === keyOf(target);
  const changes: AnnotationChanges = {};
  for (const [key, value] of Object.entries(annotations)) {
    const items =
      value.trim() === "true" && !isList(key) && suffixOf(key)
        ? plainKeyCandidates(key).map(keyOf)
        : itemsOf(key, annotations);
    if (!items.some(isTarget)) continue;
    changes[key] = (isList(key) && items.filter((item) => !isTarget(item)).join(",")) || null;
    if (key.startsWith(ONE_TO_ONE.to))
      for (const field of ["namespace", "uid"]) changes[ONE_TO_ONE.to + field] = null;
  }
  return changes;
}

/** Makes a Secret ask for `source`, or for nothing, whatever form it used before. */
export function withSource(annotations: Annotations, source: Ref | undefined): AnnotationChanges {
  const old = Object.keys(annotations).filter((key) =>
    FROM_PREFIXES.some((prefix) => key.startsWith(prefix)),
  );
  return {
    ...Object.fromEntries(old.map((key) => [key, null])),
    ...(source && {
      [`${FROM_PREFIXES[0]}namespace`]: source.namespace,
      [`${FROM_PREFIXES[0]}name`]: source.name,
    }),
  };
}
