/** Reads and writes the versions of a Function, and the Packages that hold their code. */

import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { controlledBy, namespaceOf, refOf, selector, type Ref, type Stored } from "../../kube/objects.ts";
import { FunctionVersions, Packages, type Fn, type Package } from "../kinds.ts";
import { Annotation, Label } from "../names.ts";
import { versionPackageName } from "../packages.ts";
import { codeIn, contentOfVersion, hasPackage, isSameCode } from "./content.ts";
import { isRolledBack, newestFirst, type Version } from "./history.ts";

/** Returns the versions of a Function, newest first. The executor gives the label to a version that lacks it. */
export async function listVersions(kube: KubeClient, fn: Ref, signal?: AbortSignal): Promise<Version[]> {
  const scope = { namespace: fn.namespace, labelSelector: selector({ [Label.versionOf]: fn.name }) };
  const { items } = await kube.list(FunctionVersions, scope, { signal });
  return newestFirst(items.filter(({ spec }) => spec.functionName === fn.name));
}

export function packageRefOfVersion(version: Version): Ref {
  return { namespace: namespaceOf(version), name: versionPackageName(version.metadata.name) };
}

/** Returns the labels of a version. Fission's CLI finds versions by both. */
export function versionLabels({ metadata }: Stored<Fn>): Record<string, string> {
  return { [Label.versionOf]: metadata.name, [Label.versionOfUid]: metadata.uid };
}

export function copyLabels(fn: string, version: string): Record<string, string> {
  return { [Label.versionOf]: fn, [Label.functionVersion]: version };
}

export function isOwnedCopy({ metadata }: Stored<Package>, version: Version): boolean {
  const isLabelled = metadata.labels?.[Label.functionVersion] === version.metadata.name;
  return isLabelled && metadata.ownerReferences?.[0]?.uid === version.metadata.uid;
}

/**
 * Makes a version the owner of its Package. If that Package is missing, this makes it from `source`, provided
 * that `source` still holds the version's code. It returns whether the version has a Package afterwards.
 */
export async function ensureCopy(
  kube: KubeClient,
  version: Version,
  source: Package | undefined,
  signal?: AbortSignal,
): Promise<boolean> {
  const { functionName, snapshot } = version.spec;
  if (!hasPackage({ spec: snapshot })) return true;
  const ref = packageRefOfVersion(version);
  const holdsCode = (pkg: Package) => isSameCode(codeIn({ spec: snapshot }, pkg), contentOfVersion(version));
  const labels = copyLabels(functionName, version.metadata.name);
  const metadata = { labels, ownerReferences: controlledBy(FunctionVersions, version) };

  const copy = await kube.get(Packages, ref, { signal });
  // A user's Package may have the same name. It must not be deleted with the version.
  if (copy && !holdsCode(copy)) return false;
  if (copy && isOwnedCopy(copy, version)) return true;
  if (copy && (await kube.patch(Packages, ref, { metadata }, { signal }).catch(ignoreStatus(404))))
    return true;
  if (!source || !holdsCode(source)) return false;
  await kube
    .create(Packages, { metadata: { ...ref, ...metadata }, spec: source.spec }, { signal })
    .catch(ignoreStatus(409));
  return true;
}

/**
 * Records that the Function returns to `target`, by marking every newer version as rolled back. A client calls
 * this after it has set `updating-since`, and before its last write to the Function.
 */
export async function recordRollback(
  kube: KubeClient,
  versions: Version[],
  target: Version,
  signal?: AbortSignal,
): Promise<void> {
  const newer = versions.filter((each) => each.spec.sequence > target.spec.sequence && !isRolledBack(each));
  await Promise.all([
    ...newer.map((version) => setRolledBack(kube, version, true, signal)),
    isRolledBack(target) && setRolledBack(kube, target, false, signal),
  ]);
}

export function setRolledBack(
  kube: KubeClient,
  version: Version,
  isMarked: boolean,
  signal?: AbortSignal,
): Promise<Version | undefined> {
  const metadata = { annotations: { [Annotation.rolledBack]: isMarked ? "true" : null } };
  return kube.patch(FunctionVersions, refOf(version), { metadata }, { signal }).catch(ignoreStatus(404));
}
