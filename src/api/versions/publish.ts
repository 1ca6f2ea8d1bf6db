/**
 * Publishes a Function's present code and settings as a FunctionVersion. The executor and the CLI both use it.
 *
 * The Package is copied first, so a publisher that dies leaves at most an unused copy, and never a version
 * without code. A copy is never changed. Two publishers choose the same names, so the API server lets one create
 * the version, and the other then finds it.
 */

import { hashObject } from "../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { controlledBy, isDeleting, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { originAnnotations } from "../code-origin.ts";
import { packageNameOf } from "../defaults.ts";
import { versionName } from "../function-target.ts";
import { Environments, Functions, FunctionVersions, Packages } from "../kinds.ts";
import type { Environment, Fn, FunctionVersion, Package } from "../kinds.ts";
import { Annotation } from "../names.ts";
import { versionOfPackage, versionPackageName } from "../packages.ts";
import { codeIn, contentOfFunction, hasPackage, isSameCode, unbuiltCondition } from "./content.ts";
import { unversionedFieldsOf, type Content } from "./content.ts";
import { isRolledBack, liveVersion, type Version } from "./history.ts";
import { copyLabels, ensureCopy, listVersions, setRolledBack, versionLabels } from "./store.ts";
import { belongsTo } from "./target-cache.ts";

export type Publication =
  | { outcome: "created" | "unchanged"; version: Version }
  /** The condition is `Unknown` if a later call can succeed by itself, and `False` if the user must act. */
  | { outcome: "blocked"; condition: ConditionState };

export interface PublishOptions {
  description?: string;
  /** If set, a change to a field such as `idletimeout` alone makes no version. */
  isAutomatic?: boolean;
  signal?: AbortSignal;
}

/** What is published, as it was read from the API server. */
interface Source {
  fn: Stored<Fn>;
  pkg: Stored<Package> | undefined;
  content: Content;
}

/** The number of names that one call tries. */
const MAX_ATTEMPTS = 20;

export const UPDATING = progressing("Updating", "Waiting for a client to finish its change of the Function.");

const blocked = (condition: ConditionState): Publication => ({ outcome: "blocked", condition });

/** Publishes a Function, unless its live version has the same content. It throws if a write is rejected. */
export async function publish(
  kube: KubeClient,
  ref: Ref,
  options: PublishOptions = {},
): Promise<Publication> {
  const { signal } = options;
  let taken = 0;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    // The versions are read first. A version that is published later then takes the name that this call tries.
    const versions = await listVersions(kube, ref, signal);
    const source = await readSource(kube, ref, signal);
    if ("status" in source) return blocked(source);
    const { fn, pkg, content } = source;
    if (!versions.every((version) => belongsTo(version, fn)))
      return blocked(progressing("Deleting", "Waiting for the deletion of an earlier Function's versions."));

    const live = liveVersion(versions, content);
    const isUnchanged = live && (options.isAutomatic || hasSameUnversionedFields(fn, live));
    if (isUnchanged && (await ensureCopy(kube, live, pkg, signal))) {
      const unmarked = isRolledBack(live) ? await setRolledBack(kube, live, false, signal) : live;
      if (unmarked) return { outcome: "unchanged", version: unmarked };
    }
    const sequence = Math.max(taken, lastSequenceOf(fn), versions[0]?.spec.sequence ?? 0) + 1;
    const publication = await create(kube, source, sequence, options);
    if (publication) return publication;
    taken = sequence;
  }
  const name = versionName(ref.name, taken);
  const message = `Other objects have the names of "${name}" and the versions before it, or of their Packages. Delete or rename those objects.`;
  return blocked(stalled("NameTaken", message));
}

/** Returns whether a client is changing the Function. The executor removes the annotation of one that has died. */
export function isUpdating({ metadata }: Fn): boolean {
  return metadata?.annotations?.[Annotation.updatingSince] !== undefined;
}

export function lastSequenceOf({ metadata }: Fn): number {
  const text = metadata?.annotations?.[Annotation.lastSequence] ?? "";
  return /^\d{1,19}$/.test(text) ? Number(text) : 0;
}

async function readSource(
  kube: KubeClient,
  ref: Ref,
  signal?: AbortSignal,
): Promise<Source | ConditionState> {
  const fn = await kube.get(Functions, ref, { signal });
  if (!fn || isDeleting(fn))
    return stalled("FunctionNotFound", `Function "${ref.name}" does not exist in ${ref.namespace}.`);
  if (isUpdating(fn)) return UPDATING;
  const name = packageNameOf(fn);
  const pkg = hasPackage(fn) && name ? await kube.get(Packages, { ...ref, name }, { signal }) : undefined;
  const content = contentOfFunction(fn, pkg);
  if (content) return { fn, pkg, content };
  const message = `Package "${name}" does not exist in ${ref.namespace}.`;
  return (pkg && unbuiltCondition(pkg)) ?? stalled("PackageNotFound", message);
}

function hasSameUnversionedFields({ spec }: Fn, { spec: { snapshot } }: Version): boolean {
  const hashOf = (each: Fn["spec"]) => hashObject({ ...unversionedFieldsOf(each), versioning: undefined });
  return hashOf(spec) === hashOf(snapshot);
}

/** Creates the version with this number. It returns `undefined` if another object has one of the names. */
async function create(
  kube: KubeClient,
  source: Source,
  sequence: number,
  { description, signal }: PublishOptions,
): Promise<Publication | undefined> {
  const { fn, pkg } = source;
  const envRef = { namespace: namespaceOf(fn), name: fn.spec.environment.name ?? "" };
  const [latest, env] = await Promise.all([
    kube.get(Functions, refOf(fn), { signal }),
    pkg && envRef.name ? kube.get(Environments, envRef, { signal }) : undefined,
  ]);
  // A change that began after the Function was read may have written the Package already.
  if (latest?.metadata.uid !== fn.metadata.uid || latest.metadata.generation !== fn.metadata.generation)
    return blocked(UPDATING);
  if (isUpdating(latest)) return blocked(UPDATING);

  const wanted = newVersion(source, sequence, env, description);
  if (pkg && !(await createCopy(kube, { ...source, pkg }, refOf(wanted).name, signal))) return undefined;
  const version = await kube.create(FunctionVersions, wanted, { signal }).catch(ignoreStatus(409));
  if (!version) return undefined;
  await ensureCopy(kube, version, pkg, signal);
  return { outcome: "created", version };
}

/** Copies the Package for a version that does not exist yet. It returns false if the name has other code. */
async function createCopy(
  kube: KubeClient,
  { fn, pkg, content }: Source & { pkg: Package },
  version: string,
  signal?: AbortSignal,
): Promise<boolean> {
  const ref = { namespace: namespaceOf(fn), name: versionPackageName(version) };
  // The Function owns the copy until the version can.
  const metadata = {
    ...ref,
    labels: copyLabels(fn.metadata.name, version),
    ownerReferences: controlledBy(Functions, fn),
  };
  if (await kube.create(Packages, { metadata, spec: pkg.spec }, { signal }).catch(ignoreStatus(409)))
    return true;
  const copy = await kube.get(Packages, ref, { signal });
  return copy !== undefined && versionOfPackage(copy) === version && isSameCode(codeIn(fn, copy), content);
}

function newVersion(
  { fn, pkg, content }: Source,
  sequence: number,
  env: Stored<Environment> | undefined,
  description: string | undefined,
): FunctionVersion {
  const name = versionName(fn.metadata.name, sequence);
  const { versioning: _, ...snapshot } = structuredClone(fn.spec);
  if (pkg) snapshot.package.packageref = { ...snapshot.package.packageref, name: versionPackageName(name) };
  const annotations = Object.entries({
    [Annotation.description]: description,
    [Annotation.sourcePackage]: pkg?.metadata.name,
    // Fission's `spec apply --commitlabel` writes this label.
    [Annotation.commit]: fn.metadata.labels?.commit,
    ...originAnnotations(fn, pkg, Date.now()),
    [Annotation.subPath]: content.subPath,
    [Annotation.unpinned]: content.isUnpinned && "true",
  }).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return {
    metadata: {
      namespace: namespaceOf(fn),
      name,
      labels: versionLabels(fn),
      annotations: Object.fromEntries(annotations),
      ownerReferences: controlledBy(Functions, fn),
    },
    spec: {
      functionName: fn.metadata.name,
      functionUID: fn.metadata.uid,
      functionGeneration: fn.metadata.generation ?? 1,
      sequence,
      snapshot,
      packageDigest: content.digest,
      publishedAt: new Date().toISOString(),
      envObservedGeneration: env?.metadata.generation,
      envRuntimeImage: env?.spec.runtime.image,
    },
  };
}
