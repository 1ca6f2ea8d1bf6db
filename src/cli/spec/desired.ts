/** Computes the object to write for a spec entry, given the object that the cluster has. It does no I/O. */

import { hasContent } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { builtFrom } from "../../api/packages.ts";
import { hashObject, isRecord, parseJson } from "../../base/data.ts";
import { LAST_APPLIED } from "../../kube/metadata.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Deployment, Entry, SpecObject } from "./model.ts";
import { isMarkedFor, Mark, markOf } from "./ownership.ts";
import { tidy } from "./normalize.ts";

/** The annotation that records what the last apply set in fields that other writers also change. */
const APPLIED = "cladding.dev/spec-applied";

interface Applied {
  labels?: string[];
  annotations?: string[];
  /**
   * The hash of a deployment archive that the file gave next to a source archive. A build may have replaced
   * it since.
   */
  deployment?: string;
}

/** Annotations that a spec file must not set. A file that was exported from a cluster contains them. */
const NOT_THEIRS = [...Object.values(Mark), APPLIED, LAST_APPLIED];

export function desiredObject(
  { kind, object }: Entry,
  stored: Stored<SpecObject> | undefined,
  owner: Deployment & { origin: string },
): SpecObject {
  const record = parseJson(stored?.metadata.annotations?.[APPLIED] ?? "");
  const before: Applied = isRecord(record) ? record : {};
  const labels = object.metadata?.labels ?? {};
  const annotations = without(object.metadata?.annotations, NOT_THEIRS);
  const keysOf = (map: object) => (Object.keys(map).length > 0 ? Object.keys(map).sort() : undefined);
  const applied: Applied = { labels: keysOf(labels), annotations: keysOf(annotations) };

  const desired = structuredClone(object);
  if (kind === Packages)
    applied.deployment = keepBuild(desired as Package, stored as Package | undefined, before);
  if (kind === Functions) keepReload(desired as Fn, stored as Fn | undefined);

  // An object that Fission applied gets its origin from `setMissingOrigins`. Otherwise the first apply would
  // update every object.
  const origin = stored && isMarkedFor(owner, stored) ? markOf(stored, "origin") : owner.origin;
  const marks = { [Mark.name]: owner.name, [Mark.uid]: owner.uid, ...(origin && { [Mark.origin]: origin }) };
  desired.metadata = {
    ...stored?.metadata,
    ...object.metadata,
    labels: { ...without(stored?.metadata.labels, before.labels), ...labels },
    annotations: {
      ...without(stored?.metadata.annotations, [APPLIED, before.annotations ?? []].flat()),
      ...annotations,
      ...marks,
      ...(Object.values(applied).some(Boolean) && { [APPLIED]: JSON.stringify(applied) }),
    },
  };
  return desired;
}

export function isSame({ kind }: Entry["kind"], desired: SpecObject, stored: SpecObject): boolean {
  return hashObject(tidy(kind, desired)) === hashObject(tidy(kind, stored));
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
function keepBuild({ spec }: Package, stored: Package | undefined, before: Applied): string | undefined {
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

function keepReload({ spec }: Fn, stored: Fn | undefined): void {
  const { packageref } = spec.package;
  if (packageref) packageref.resourceversion = stored?.spec.package.packageref?.resourceversion;
}
