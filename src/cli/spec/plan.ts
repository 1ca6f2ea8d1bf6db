/** Computes the writes of an apply, and validates each one with a server-side dry run before any is made. */

import { HttpTriggers, Packages, type Archive, type HttpTrigger, type Package } from "../../api/kinds.ts";
import { builtFrom } from "../../api/packages.ts";
import { UserError } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { createLimiter } from "../../base/limiter.ts";
import { SECOND } from "../../base/time.ts";
import { findCondition } from "../../kube/conditions.ts";
import { hasStatus, type KubeClient } from "../../kube/client.ts";
import { isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { validationErrorsOf } from "../framework/format-error.ts";
import { storedId } from "../client/storage.ts";
import type { PackedArchive } from "./archives.ts";
import { desiredObject, matchesSpec } from "./desired.ts";
import {
  entriesOf,
  titleOf,
  type SpecEntry,
  type Diagnostics,
  type FieldPath,
  type SpecObject,
  type Specs,
} from "./model.ts";
import {
  findObjects,
  hasOwnerAnnotations,
  describeOwner,
  ownershipOf,
  type ClusterObject,
} from "./ownership.ts";
import { ARCHIVE_PARTS, specReferencesOf, uploadNameOf } from "./references.ts";
import { checkVariables } from "./variables.ts";
import { requireAuthKept } from "../commands/route-auth.ts";

export interface ApplyStep {
  entry: SpecEntry;
  stored: Stored<SpecObject> | undefined;
  needsWrite: boolean;
  /** Returns the object to write in place of `stored`. */
  desired(stored: Stored<SpecObject> | undefined): SpecObject;
}

export interface ApplyPlan {
  steps: ApplyStep[];
  origin: string;
  /** Owned objects that the specs no longer contain. An object comes before the objects that it refers to. */
  removed: ClusterObject[];
  /** Owned objects that the specs no longer contain, but still refer to. */
  stillReferenced: ClusterObject[];
  /** Objects with the same DeploymentConfig that were applied from another folder. */
  fromOtherOrigin: ClusterObject[];
}

export interface PlanOptions {
  kube: KubeClient;
  namespaces: string[];
  packed: Map<string, PackedArchive>;
  allowconflicts?: boolean;
  diagnostics: Diagnostics;
}

export async function makePlan(
  specs: Specs,
  { kube, namespaces, packed, allowconflicts, diagnostics }: PlanOptions,
): Promise<ApplyPlan> {
  const found = await findObjects(kube, namespaces);
  const byTitle = new Map(found.map((each) => [titleOf(each), each.object]));
  const ownership = await ownershipOf(specs, found);
  const owner = { ...specs.deployment, origin: ownership.origin };
  fillArchives(specs, packed, found);
  checkVariables(specs, found, diagnostics);

  const steps = specs.entries
    .filter(({ object }) => namespaces.includes(namespaceOf(object)))
    .map((entry): ApplyStep => {
      const stored = byTitle.get(titleOf(entry));
      const desired = (present: typeof stored) => desiredObject(entry, present, owner);
      const reject = (why: string) =>
        diagnostics.error(entry.source, ["metadata", "name"], `${titleOf(entry)} ${why}`);
      if (stored && isDeleting(stored))
        reject("is being deleted. Apply again when the deletion has finished.");
      else if (stored && !allowconflicts && !hasOwnerAnnotations(specs.deployment, stored))
        reject(
          `exists, and belongs to ${describeOwner(stored)}. Rename it, or take it over with --allowconflicts.`,
        );
      return {
        entry,
        stored,
        desired,
        needsWrite: !stored || !matchesSpec(entry.kind, desired(stored), stored),
      };
    });

  const named = new Set(specs.entries.map(titleOf));
  const notInSpecs = found
    .filter((each) => !named.has(titleOf(each)) && hasOwnerAnnotations(specs.deployment, each.object))
    .reverse();
  const own = notInSpecs.filter(({ object }) => ownership.isOwn(object));
  const referred = new Set(specReferencesOf(specs).map(({ to }) => titleOf(to)));
  return {
    steps,
    origin: ownership.origin,
    removed: own.filter((each) => !referred.has(titleOf(each))),
    stillReferenced: own.filter((each) => referred.has(titleOf(each))),
    fromOtherOrigin: notInSpecs.filter(({ object }) => !ownership.isOwn(object)),
  };
}

/**
 * Replaces `archive://` URLs with the built archives. A large archive that a Package of the same tenant
 * already has is reused.
 */
function fillArchives(specs: Specs, packed: Map<string, PackedArchive>, found: ClusterObject[]): void {
  const packages = found.flatMap(({ kind, object }) => (kind === Packages ? [object as Package] : []));
  for (const { object } of entriesOf(specs, Packages)) {
    const isItself = (pkg: Package) => Number(refOf(pkg).name === refOf(object).name);
    const present = packages
      .filter((pkg) => namespaceOf(pkg) === namespaceOf(object))
      .sort((a, b) => isItself(b) - isItself(a))
      .flatMap(uploadsOf);
    for (const part of ARCHIVE_PARTS) {
      const archive = packed.get(uploadNameOf(object.spec[part]) ?? "")?.archive;
      if (!archive) continue;
      const same =
        archive.checksum && present.find(({ checksum }) => checksum?.sum === archive.checksum?.sum);
      object.spec[part] = same ? { ...archive, url: same.url } : { ...archive };
    }
  }
}

function uploadsOf(pkg: Package): Archive[] {
  if (["Ready", "BuildSucceeded"].some((type) => findCondition(pkg, type)?.reason === "ArchiveMissing"))
    return [];
  const given = [pkg.spec.source, builtFrom(pkg) ? undefined : pkg.spec.deployment];
  return given.flatMap((archive) => (archive && storedId(archive.url) ? archive : []));
}

export function write(
  kube: KubeClient,
  step: ApplyStep,
  stored: ApplyStep["stored"],
  options: { dryRun?: "All" } = {},
) {
  const [{ kind }, desired] = [step.entry, step.desired(stored)];
  return stored
    ? kube.update(kind, desired as Stored<SpecObject>, options)
    : kube.create(kind, desired, options);
}

export async function dryRun(kube: KubeClient, steps: ApplyStep[], diagnostics: Diagnostics): Promise<void> {
  const tryOne = async (step: ApplyStep) => {
    const { source } = step.entry;
    try {
      // Retry on a conflict. The API server reports conflicts before it validates, so a concurrent status
      // update would hide an error.
      const saved = await retryOnConflict(kube, step, (stored) =>
        write(kube, step, stored, { dryRun: "All" }),
      );
      if (step.entry.kind === HttpTriggers)
        requireAuthKept(step.desired(step.stored) as HttpTrigger, saved as HttpTrigger);
    } catch (error) {
      if (!hasStatus(error, 400, 403, 409, 413, 422)) throw error;
      const causes = validationErrorsOf(error);
      if (causes.length === 0) diagnostics.error(source, [], error.message);
      for (const { field, message } of causes)
        diagnostics.error(source, pathOf(field || (/\bspec(\.\w+)+/.exec(message)?.[0] ?? "spec")), message);
    }
  };
  const limiter = createLimiter(16);
  await Promise.all(steps.filter(({ needsWrite }) => needsWrite).map((step) => limiter(() => tryOne(step))));
}

/**
 * Runs `attempt`, and after a conflict runs it again with the latest object, because controllers also write
 * these objects. It fails if the object was deleted or has a new owner.
 */
export function retryOnConflict<T>(
  kube: KubeClient,
  { entry, stored }: ApplyStep,
  attempt: (stored: ApplyStep["stored"]) => Promise<T>,
): Promise<T> {
  let latest = stored;
  const once = () =>
    attempt(latest).catch(async (error: unknown) => {
      if (stored && hasStatus(error, 409)) {
        latest = await kube.get(entry.kind, refOf(stored));
        if (!latest || describeOwner(latest) !== describeOwner(stored))
          throw new UserError(
            `${titleOf(entry)} was deleted or got a new owner during this apply. Apply again.`,
          );
      }
      throw error;
    });
  return withRetry(once, {
    retryForMs: 10 * SECOND,
    isRetryable: (error) => Boolean(stored) && hasStatus(error, 409),
  });
}

function pathOf(field: string): FieldPath {
  return field
    .split(/[.[\]]/)
    .filter(Boolean)
    .map((step) => (/^\d+$/.test(step) ? Number(step) : step));
}
