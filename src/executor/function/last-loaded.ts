/**
 * The code that last loaded. An update overwrites a function's Package, so we keep a copy in a Package of our own.
 * Fetchers, the pruner and backups then treat it as they do any other.
 */
import { hasContent, packageNameOf } from "../../api/defaults.ts";
import { Functions, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { lastLoadedName } from "../../api/packages.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { controlledBy, isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { contentOf, planFor, type Dependencies, type Plan } from "./resolve.ts";
import { trimDeployedPackage } from "../cache/transforms.ts";

/** The copy's code, entry point and Environment, with the Function's present Secrets and other settings. */
export function fallbackPlan(fn: Stored<Fn>, known: Dependencies): Plan | undefined {
  const copy = findCopy(fn, known);
  if (!copy || !isCopyOf(copy, fn) || !isForThis(copy, fn)) return undefined;
  const plan = planFor(running(fn, copy), known);
  return "reason" in plan || !plan.env ? undefined : { ...plan, isFallback: true };
}

/** Copies the code of a plan that has loaded, unless that has been done. Gives the reason if it cannot be. */
export async function keepLoaded(
  kube: KubeClient,
  known: Dependencies,
  { fn }: Plan,
  signal: AbortSignal,
): Promise<string | undefined> {
  const source = { namespace: namespaceOf(fn), name: packageNameOf(fn) };
  const [loaded, copy] = [known.packages.get(source), findCopy(fn, known)];
  if (!loaded || isDeleting(fn)) return undefined;
  if (copy && !isCopyOf(copy, fn))
    return `Package "${copy.metadata.name}" is not Cladding's. Give it another name.`;
  const code = codeOf(fn, loaded);
  if (copy && isForThis(copy, fn) && codeOf(running(fn, copy), copy) === code) return undefined;

  // The cache holds no literals. The Package may have moved on to code that has not loaded.
  const whole = await kube.get(Packages, source, { signal });
  const deployment = whole?.spec.deployment;
  if (!whole || !hasContent(deployment) || codeOf(fn, trimDeployedPackage(structuredClone(whole))) !== code)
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

/** A restore brings the copy without its owner. It would then outlive the Function, and pass to the next of its name. */
export async function ownCopy(
  kube: KubeClient,
  known: Dependencies,
  fn: Stored<Fn>,
  signal: AbortSignal,
): Promise<void> {
  const copy = findCopy(fn, known);
  if (!copy || !isCopyOf(copy, fn) || ownerOf(copy) || isDeleting(fn)) return;
  const whole = await kube.get(Packages, refOf(copy), { signal });
  if (!whole || ownerOf(whole)) return;
  const metadata = { ...whole.metadata, ownerReferences: controlledBy(Functions, fn) };
  // The tenant's budget may refuse it, and the Function's status must be written all the same.
  await kube.update(Packages, { ...whole, metadata }, { signal }).catch(ignoreStatus(403, 422));
}

function findCopy(fn: Stored<Fn>, { packages }: Dependencies): Stored<Package> | undefined {
  return packages.get({ namespace: namespaceOf(fn), name: lastLoadedName(fn.metadata.name) });
}

function isCopyOf({ metadata }: Stored<Package>, fn: Stored<Fn>): boolean {
  return metadata.labels?.[Label.lastLoadedOf] === fn.metadata.name;
}

/** Another owner is an earlier Function of this name, and the copy is about to be collected with it. */
function isForThis(copy: Stored<Package>, { metadata }: Stored<Fn>): boolean {
  return (ownerOf(copy) ?? metadata.uid) === metadata.uid;
}

function ownerOf({ metadata }: Stored<Package>): string | undefined {
  return metadata.ownerReferences?.[0]?.uid;
}

/** The Function as it would be if it named the copy. */
function running(fn: Stored<Fn>, copy: Stored<Package>): Stored<Fn> {
  const { annotations = {} } = copy.metadata;
  const packageref = { ...refOf(copy), resourceversion: annotations[Annotation.packageVersion] || undefined };
  const code = { packageref, functionName: annotations[Annotation.entryPoint] };
  return { ...fn, spec: { ...fn.spec, environment: copy.spec.environment, package: code } };
}

function codeOf(fn: Fn, pkg: Package): string {
  return hashObject([
    fn.spec.environment.name,
    fn.spec.package.functionName ?? "",
    contentOf(fn, pkg) || null,
  ]);
}
