/**
 * Reads and writes the annotations with which Secrets and ConfigMaps consent to propagation. A source grants its data
 * to targets, and a target asks for one source. Only names are compared and never UIDs, so consent survives a
 * backup and restore.
 */

import { isDnsLabel } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { keyOf, type KubeObject, type Ref } from "../kube/objects.ts";

/**
 * Crossplane's releases used the first domain, and its design document the second. Cladding reads both and
 * writes the first.
 */
const DOMAINS = ["propagation.crossplane.io", "propagate.crossplane.io"] as const;

/**
 * The prefixes of Crossplane's earliest annotations, which named only one target. They end in `namespace` or
 * `name`.
 */
const ONE_TO_ONE = { to: "crossplane.io/propagate-to-", from: "crossplane.io/propagate-from-" };

const FROM_PREFIXES = [...DOMAINS.map((domain) => `from.${domain}/`), ONE_TO_ONE.from];

/**
 * The annotations that record when consent was given. If a namespace's name has been reused, the time shows
 * which tenant was meant.
 */
export const ConsentTimeAnnotation = {
  /** On a source: a comma-separated list with `namespace/name=time` for each target. */
  shares: "cladding.dev/shared-at",
  /** On a target: the time at which it asked for its source. */
  acceptance: "cladding.dev/accepted-at",
} as const;

const OBJECT_NAME = /^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/;

const CONFLICTING_SOURCES =
  "The from.propagation and from.propagate annotations name different sources. Remove one.";

export type Annotations = Record<string, string>;

/** For a merge patch: `null` removes an annotation. */
export type AnnotationChanges = Record<string, string | null>;

export type SourceClaim = { source: Ref } | { source?: undefined; problem: string };

export interface Grants {
  /** The targets that are named in full, by `namespace/name`. */
  named: Map<string, Ref>;
  /**
   * Plain keys, such as `to.propagation.crossplane.io/team-a-db: "true"`, by their suffix. A plain key does
   * not show where the namespace ends and the name begins, so each has a list of the targets that it could
   * mean.
   */
  plain: Map<string, { key: string; candidates: Ref[] }>;
  /** The keys of the annotations that have an entry that is not a valid target. */
  malformed: string[];
}

export function isConsentAnnotation(key: string): boolean {
  if (key === ConsentTimeAnnotation.shares || key === ConsentTimeAnnotation.acceptance) return true;
  return /^((to|from)\.propagat(e|ion)\.crossplane\.io(\/|$)|crossplane\.io\/propagate-)/.test(key);
}

/** Parses `namespace/name`. It returns `undefined` for any other text. */
export function parseRef(text: string): Ref | undefined {
  const [namespace = "", name = "", ...more] = text.trim().split("/");
  const isValid = isDnsLabel(namespace) && OBJECT_NAME.test(name) && more.length === 0;
  return isValid ? { namespace, name } : undefined;
}

/** Returns the source that an object asks for, or `undefined` if it asks for none. */
export function sourceOf(object: KubeObject): SourceClaim | undefined {
  const annotations = object.metadata?.annotations;
  return annotations && getOrCreate(sourceCache, annotations, () => parseSource(annotations));
}

const sourceCache = new WeakMap<Annotations, SourceClaim | undefined>();

function parseSource(annotations: Annotations): SourceClaim | undefined {
  const valuesOf = (field: string) => [
    ...new Set(FROM_PREFIXES.flatMap((prefix) => annotations[prefix + field]?.trim() || [])),
  ];
  const [[namespace, otherNamespace], [name, otherName]] = [valuesOf("namespace"), valuesOf("name")];

  if (!namespace && !name) return undefined;
  if (otherNamespace || otherName) return { problem: CONFLICTING_SOURCES };
  if (!namespace || !name)
    return { problem: `Add the annotation ${FROM_PREFIXES[0]}${name ? "namespace" : "name"}.` };
  const source = parseRef(`${namespace}/${name}`);
  return source
    ? { source }
    : {
        problem: `${FROM_PREFIXES[0]}namespace and /name must be the names of a namespace and of an object in it.`,
      };
}

export function sourceRefOf(object: KubeObject | undefined): Ref | undefined {
  return object && sourceOf(object)?.source;
}

export function asksFor(target: KubeObject | undefined, source: Ref): boolean {
  const asked = sourceRefOf(target);
  return asked !== undefined && keyOf(asked) === keyOf(source);
}

/** Parsed grants are cached, because a source's grants are read once for each of its targets. */
const grantsCache = new WeakMap<Annotations, Grants>();

/**
 * Returns the grants in all annotation formats. Except for a plain key, the value names the target and the
 * key's suffix is ignored.
 */
export function grantsOf(source: KubeObject): Grants {
  const annotations = source.metadata?.annotations ?? {};
  return getOrCreate(grantsCache, annotations, () => parseGrants(annotations));
}

function parseGrants(annotations: Annotations): Grants {
  const grants: Grants = { named: new Map(), plain: new Map(), malformed: [] };
  for (const [key, value] of Object.entries(annotations)) {
    const candidates = value.trim() === "true" ? plainKeyCandidates(key) : [];
    if (candidates.length > 0) grants.plain.set(suffixOf(key) ?? "", { key, candidates });
    const targets = candidates.length > 0 ? [] : itemsOf(key, annotations).map(parseRef);
    for (const target of targets) if (target) grants.named.set(keyOf(target), target);
    if (targets.includes(undefined)) grants.malformed.push(key);
  }
  return grants;
}

/** Returns the unparsed targets in one annotation, or an empty list if the annotation is not a grant. */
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

/** Returns when each grant was given, by the target's `namespace/name`. */
export function shareDates(annotations: Annotations = {}): Map<string, string> {
  const items = (annotations[ConsentTimeAnnotation.shares] ?? "")
    .split(",")
    .map((item) => item.trim().split("="));
  return new Map(items.flatMap(([target = "", date]) => (date ? [[target, date] as const] : [])));
}

/**
 * Returns the changes that set the date of the grants to `targets`. Without `date`, the changes remove those
 * dates.
 */
export function withShareDates(annotations: Annotations, targets: Ref[], date?: string): AnnotationChanges {
  const dates = shareDates(annotations);
  for (const target of targets.map(keyOf)) {
    if (date) dates.set(target, date);
    else dates.delete(target);
  }
  return { [ConsentTimeAnnotation.shares]: [...dates].map((pair) => pair.join("=")).join(",") || null };
}

/**
 * Returns the annotation key for a grant to `target`. As in Crossplane, the suffix is the FNV-1a hash of the
 * namespace and name. A number is appended if another target has that key.
 */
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

/**
 * Returns the changes that remove `target` from all grants. A plain key is removed if it could mean `target`.
 */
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

/**
 * Returns the changes that make an object ask for `source`, or for no source. They remove the annotations of
 * all formats first.
 */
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
