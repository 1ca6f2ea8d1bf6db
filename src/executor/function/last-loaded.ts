/**
 * Finds the code that last loaded, so that it can serve if an update fails. An update overwrites the function's
 * Package, so that code is in a copy: a version's Package, or else the last-loaded Package, which this module
 * writes. Fetchers, the pruner and backups treat both like any other Package.
 */

import { hasContent } from "../../api/defaults.ts";
import { configMapNamesOf, secretNamesOf } from "../../api/function-references.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { lastLoadedName } from "../../api/packages.ts";
import { codeIn, hasPackage, specOf, type Code } from "../../api/versions/content.ts";
import { fallbackVersion } from "../../api/versions/history.ts";
import { belongsTo } from "../../api/versions/target-cache.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { controlledBy, isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { cachedCodeIn } from "../versions/cached-package.ts";
import { packageRefOf, resolveFunction } from "./resolve.ts";
import type { DependencyCaches, ResolvedRuntimeFunction } from "./types.ts";

/**
 * Resolves the copy's code, entry point and Environment, with the Function's current Secrets and other settings.
 * A last-loaded Package comes first, because it is deleted as soon as a later version has loaded.
 */
export function resolveFallback(fn: Stored<Fn>, caches: ExecutorCaches): ResolvedRuntimeFunction | undefined {
  const copy = ownCopyOf(fn, caches);
  const earlier = copy ? withCodeOf(fn, copy) : atFallbackVersion(fn, caches);
  const resolution = earlier && resolveFunction(earlier, caches);
  return resolution?.ok && resolution.value.env ? { ...resolution.value, isFallback: true } : undefined;
}

/**
 * Returns the Function as it would be with the code of its newest version that has loaded. That code gets its own
 * variables too, unless they come from a Secret or ConfigMap that the Function no longer names.
 */
function atFallbackVersion(fn: Stored<Fn>, { targets }: ExecutorCaches): Stored<Fn> | undefined {
  const version = fallbackVersion(targets.versionsOf(refOf(fn)));
  if (!version || !hasPackage({ spec: version.spec.snapshot })) return undefined;
  const { environment, package: code, env, envFrom } = specOf(version);
  const withCode = { ...fn, spec: { ...fn.spec, environment, package: code } };
  const withVariables = { ...fn, spec: { ...withCode.spec, env, envFrom } };
  const isAllowed = [secretNamesOf, configMapNamesOf].every((namesOf) =>
    namesOf(withVariables).every((name) => namesOf(fn).includes(name)),
  );
  return isAllowed ? withVariables : withCode;
}

/**
 * Copies code that has loaded, unless the copy is up to date. Returns the reason if the copy cannot be made.
 */
export async function saveLastLoaded(
  kube: KubeClient,
  caches: ExecutorCaches,
  { fn }: ResolvedRuntimeFunction,
  signal: AbortSignal,
): Promise<string | undefined> {
  const source = packageRefOf(fn);
  const [loaded, copy] = [caches.packages.get(source), findCopy(fn, caches)];
  if (!loaded || isDeleting(fn)) return undefined;
  if (copy && !isCopyOf(copy, fn))
    return `Package "${copy.metadata.name}" is not Cladding's, but has the name that the copy needs. Give it another name.`;
  const code = codeHash(fn, cachedCodeIn(fn, loaded));
  if (hashOfKeptCode(fn, copy, caches) === code) return undefined;

  // The cache holds no literal code, so the Package is read again. By now, it may hold newer code that has
  // not loaded.
  const full = await kube.get(Packages, source, { signal });
  const deployment = full?.spec.deployment;
  if (!full || !hasContent(deployment) || codeHash(fn, codeIn(fn, full)) !== code) return undefined;
  const metadata = {
    namespace: source.namespace,
    name: lastLoadedName(fn.metadata.name),
    labels: { [Label.lastLoadedOf]: fn.metadata.name },
    annotations: {
      [Annotation.entryPoint]: fn.spec.package.functionName ?? "",
      [Annotation.packageVersion]: fn.spec.package.packageref?.resourceversion ?? "",
    },
    ownerReferences: controlledBy(Functions, fn),
  };
  const spec = { environment: { name: fn.spec.environment.name }, deployment };
  try {
    await (copy
      ? kube.update(Packages, { metadata: { ...copy.metadata, ...metadata }, spec }, { signal })
      : kube.create(Packages, { metadata, spec }, { signal }));
    return undefined;
  } catch (error) {
    if (isRejectedByApiServer(error)) return error.message;
    throw error;
  }
}

/** Returns the hash of the code that the copy holds, or the version that stands in for it. */
function hashOfKeptCode(fn: Stored<Fn>, copy: Stored<Package> | undefined, caches: ExecutorCaches) {
  // In the other modes, the user decides when a version goes, so a version cannot stand in for the copy.
  const isAuto = fn.spec.versioning?.mode === "auto";
  const kept = copy ? belongsTo(copy, fn) && withCodeOf(fn, copy) : isAuto && atFallbackVersion(fn, caches);
  return kept && codeHash(kept, cachedCodeIn(kept, caches.packages.get(packageRefOf(kept))));
}

/** Deletes the last-loaded Package of a Function whose loaded code is in a version. */
export async function deleteLastLoaded(
  kube: KubeClient,
  caches: ExecutorCaches,
  fn: Stored<Fn>,
  signal: AbortSignal,
): Promise<void> {
  const copy = ownCopyOf(fn, caches);
  if (copy) await kube.delete(Packages, refOf(copy), { uid: copy.metadata.uid, signal });
}

/**
 * Gives a restored copy its owner reference again. Without it, the copy would outlive the Function, and the
 * next Function of that name would use it.
 */
export async function adoptRestoredCopy(
  kube: KubeClient,
  caches: DependencyCaches,
  fn: Stored<Fn>,
  signal: AbortSignal,
): Promise<void> {
  const copy = findCopy(fn, caches);
  if (!copy || !isCopyOf(copy, fn) || ownerUidOf(copy) || isDeleting(fn)) return;
  const full = await kube.get(Packages, refOf(copy), { signal });
  if (!full || ownerUidOf(full)) return;
  const metadata = { ...full.metadata, ownerReferences: controlledBy(Functions, fn) };
  // The tenant's budget may reject this update, and the Function's status must still be written.
  await kube.update(Packages, { ...full, metadata }, { signal }).catch(ignoreStatus(403, 422));
}

function findCopy(fn: Stored<Fn>, { packages }: DependencyCaches): Stored<Package> | undefined {
  return packages.get({ namespace: namespaceOf(fn), name: lastLoadedName(fn.metadata.name) });
}

function isCopyOf({ metadata }: Stored<Package>, fn: Stored<Fn>): boolean {
  return metadata.labels?.[Label.lastLoadedOf] === fn.metadata.name;
}

function ownCopyOf(fn: Stored<Fn>, caches: DependencyCaches): Stored<Package> | undefined {
  const copy = findCopy(fn, caches);
  return copy && isCopyOf(copy, fn) && belongsTo(copy, fn) ? copy : undefined;
}

function ownerUidOf({ metadata }: Stored<Package>): string | undefined {
  return metadata.ownerReferences?.[0]?.uid;
}

/** Returns the Function as it would be if it named the copy as its Package. */
function withCodeOf(fn: Stored<Fn>, copy: Stored<Package>): Stored<Fn> {
  const { annotations = {} } = copy.metadata;
  const packageref = { ...refOf(copy), resourceversion: annotations[Annotation.packageVersion] || undefined };
  const code = { packageref, functionName: annotations[Annotation.entryPoint] };
  return { ...fn, spec: { ...fn.spec, environment: copy.spec.environment, package: code } };
}

function codeHash({ spec }: Fn, code: Code | undefined): string {
  return hashObject([spec.environment.name, spec.package.functionName ?? "", code ?? null]);
}
