/**
 * Keeps a copy of the code that last loaded, so that it can serve if an update fails. An update overwrites
 * the function's Package, so the copy is a separate Package. Fetchers, the pruner and backups treat it like
 * any other.
 */

import { hasContent } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { lastLoadedName } from "../../api/packages.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { controlledBy, isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { contentOf, packageRefOf, resolveFunction } from "./resolve.ts";
import type { DependencyCaches, ResolvedRuntimeFunction } from "./types.ts";
import { transformDeployedPackage } from "../cache/transforms.ts";

/**
 * Resolves the copy's code, entry point and Environment, with the Function's current Secrets and other
 * settings.
 */
export function resolveFallback(
  fn: Stored<Fn>,
  caches: DependencyCaches,
): ResolvedRuntimeFunction | undefined {
  const copy = findCopy(fn, caches);
  if (!copy || !isCopyOf(copy, fn) || !belongsTo(copy, fn)) return undefined;
  const resolution = resolveFunction(withCodeOf(fn, copy), caches);
  return resolution.ok && resolution.value.env ? { ...resolution.value, isFallback: true } : undefined;
}

/**
 * Copies code that has loaded, unless the copy is up to date. Returns the reason if the copy cannot be made.
 */
export async function saveLastLoaded(
  kube: KubeClient,
  caches: DependencyCaches,
  { fn }: ResolvedRuntimeFunction,
  signal: AbortSignal,
): Promise<string | undefined> {
  const source = packageRefOf(fn);
  const [loaded, copy] = [caches.packages.get(source), findCopy(fn, caches)];
  if (!loaded || isDeleting(fn)) return undefined;
  if (copy && !isCopyOf(copy, fn))
    return `Package "${copy.metadata.name}" is not Cladding's, but has the name that the copy needs. Give it another name.`;
  const code = codeHash(fn, loaded);
  if (copy && belongsTo(copy, fn) && codeHash(withCodeOf(fn, copy), copy) === code) return undefined;

  // The cache holds no literal code, so the Package is read again. By now, it may hold newer code that has
  // not loaded.
  const full = await kube.get(Packages, source, { signal });
  const deployment = full?.spec.deployment;
  if (
    !full ||
    !hasContent(deployment) ||
    codeHash(fn, transformDeployedPackage(structuredClone(full))) !== code
  )
    return undefined;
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

/**
 * A copy with another owner belongs to an earlier Function of this name, and is about to be garbage
 * collected.
 */
function belongsTo(copy: Stored<Package>, { metadata }: Stored<Fn>): boolean {
  return (ownerUidOf(copy) ?? metadata.uid) === metadata.uid;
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

function codeHash(fn: Fn, pkg: Package): string {
  return hashObject([
    fn.spec.environment.name,
    fn.spec.package.functionName ?? "",
    contentOf(fn, pkg) || null,
  ]);
}
