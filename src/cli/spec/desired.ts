/** Computes the object to write for a spec entry, given the object that the cluster has. It does no I/O. */

import { isDeepStrictEqual } from "node:util";
import { DEV_ANNOTATION } from "../../api/code-origin.ts";
import { hasContent } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { builtFrom } from "../../api/packages.ts";
import { hashObject, isRecord, parseJson } from "../../base/data.ts";
import { LAST_APPLIED } from "../../kube/metadata.ts";
import type { Stored } from "../../kube/objects.ts";
import type { DeploymentConfig, SpecEntry, SpecObject } from "./model.ts";
import { hasOwnerAnnotations, OwnerAnnotation, ownerAnnotation } from "./ownership.ts";
import { normalize } from "./normalize.ts";

/** The annotation that records what the last apply set in fields that other writers also change. */
const APPLIED_ANNOTATION = "cladding.dev/spec-applied";

interface AppliedRecord {
  labels?: string[];
  annotations?: string[];
  /**
   * The hash of a deployment archive that the file gave next to a source archive. A build may have replaced
   * it since.
   */
  deployment?: string;
}

/** Annotations that a spec file must not set. A file that was exported from a cluster contains them. */
const RESERVED_ANNOTATIONS = [
  ...Object.values(OwnerAnnotation),
  APPLIED_ANNOTATION,
  LAST_APPLIED,
  Annotation.updatingSince,
  Annotation.lastSequence,
  DEV_ANNOTATION,
];

export function desiredObject(
  { kind, object }: SpecEntry,
  stored: Stored<SpecObject> | undefined,
  owner: DeploymentConfig & { origin: string },
): SpecObject {
  const record = parseJson(stored?.metadata.annotations?.[APPLIED_ANNOTATION] ?? "");
  const before: AppliedRecord = isRecord(record) ? record : {};
  const labels = object.metadata?.labels ?? {};
  const annotations = without(object.metadata?.annotations, RESERVED_ANNOTATIONS);
  const keysOf = (map: object) => (Object.keys(map).length > 0 ? Object.keys(map).sort() : undefined);
  const applied: AppliedRecord = { labels: keysOf(labels), annotations: keysOf(annotations) };

  const desired = structuredClone(object);
  if (kind === Packages)
    applied.deployment = keepBuild(desired as Package, stored as Package | undefined, before);
  if (kind === Functions) keepPackageVersion(desired as Fn, stored as Fn | undefined);

  // An object that Fission applied gets its origin from `setMissingOrigins`. Otherwise the first apply would
  // update every object.
  const origin =
    stored && hasOwnerAnnotations(owner, stored) ? ownerAnnotation(stored, "origin") : owner.origin;
  const ownerAnnotations = {
    [OwnerAnnotation.name]: owner.name,
    [OwnerAnnotation.uid]: owner.uid,
    ...(origin && { [OwnerAnnotation.origin]: origin }),
  };
  desired.metadata = {
    ...stored?.metadata,
    ...object.metadata,
    labels: { ...without(stored?.metadata.labels, before.labels), ...labels },
    annotations: {
      ...without(stored?.metadata.annotations, [APPLIED_ANNOTATION, before.annotations ?? []].flat()),
      ...annotations,
      ...ownerAnnotations,
      ...(Object.values(applied).some(Boolean) && { [APPLIED_ANNOTATION]: JSON.stringify(applied) }),
    },
  };
  return desired;
}

export function matchesSpec({ kind }: SpecEntry["kind"], desired: SpecObject, stored: SpecObject): boolean {
  return isDeepStrictEqual(normalize(kind, desired), normalize(kind, stored));
}

function without(map: Record<string, string> = {}, keys: unknown): Record<string, string> {
  return Object.fromEntries(
    Object.entries(map).filter(([key]) => !(Array.isArray(keys) && keys.includes(key))),
  );
}

/**
 * Keeps the last successful build in the Package, so that it serves while a changed source builds. Returns
 * the hash for `AppliedRecord.deployment`.
 */
function keepBuild(
  { spec }: Package,
  stored: Package | undefined,
  before: AppliedRecord,
): string | undefined {
  if (!hasContent(spec.source)) return undefined;
  const { literal, url, checksum, oci } = spec.deployment ?? {};
  const given = hasContent(spec.deployment) ? hashObject([literal, checksum?.sum ?? url, oci]) : undefined;
  if (!stored) return given;

  const isBuilt = Boolean(builtFrom(stored));
  // If the file no longer gives a deployment archive, the stored one must go, or the unchanged source would
  // never be built.
  const isStale = !isBuilt && hasContent(stored.spec.source) && stored.status?.buildstatus === "none";
  if (given ? isBuilt && given === before.deployment : !isStale) spec.deployment = stored.spec.deployment;
  return given;
}

function keepPackageVersion({ spec }: Fn, stored: Fn | undefined): void {
  const { packageref } = spec.package;
  if (packageref) packageref.resourceversion = stored?.spec.package.packageref?.resourceversion;
}
