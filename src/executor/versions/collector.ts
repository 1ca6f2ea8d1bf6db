/**
 * The controller that looks after existing versions. For each Function, it gives the versions and their Packages
 * the labels and owners that a restore or another client has left out, and deletes those that are no longer needed.
 */

import { targetOfAlias } from "../../api/alias-targets.ts";
import { packageNameOf } from "../../api/defaults.ts";
import { Functions, FunctionVersions, Packages, type Fn } from "../../api/kinds.ts";
import { Annotation, DEFAULT_RETAIN, Label } from "../../api/names.ts";
import { versionOfPackage } from "../../api/packages.ts";
import { contentOfVersion, hasPackage, isSameCode } from "../../api/versions/content.ts";
import { liveVersion, type Version } from "../../api/versions/history.ts";
import { isUpdating } from "../../api/versions/publish.ts";
import { expiredVersions, listVersionUsers } from "../../api/versions/retention.ts";
import { ensureCopy, isOwnedCopy, packageRefOfVersion, versionLabels } from "../../api/versions/store.ts";
import {
  functionOwnerOf,
  functionRefOfVersion,
  ownersWithFunction,
} from "../../api/versions/target-cache.ts";
import { containsFields } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Controller, watch, type ControllerDeps } from "../../kube/controller.ts";
import {
  controlledBy,
  isDeleting,
  keyOf,
  namespaceOf,
  refOf,
  type Ref,
  type Stored,
} from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { packageRefOf } from "../function/resolve.ts";
import { cachedCodeIn, cachedContentOf } from "./cached-package.ts";
import { ageMsOf, isRestored } from "./restore.ts";

/** The events of one deploy cause one reconcile, which comes after the deploy. */
const BATCH_MS = 500;
/** How long a publisher or a restore may take to make a version's Package. */
const COPY_WAIT_MS = MINUTE;
/** How long a restore may take to bring a copy's version, or the trigger that names a version. */
const RESTORE_GRACE_MS = 60 * MINUTE;
/** The executor does not watch triggers, so it finds out only after this time that a pin has been removed. */
const RECHECK_MS = 10 * MINUTE;

export function versionCollector(deps: ControllerDeps & { caches: ExecutorCaches }): Controller {
  const { kube, caches } = deps;
  const functionOfCopy = (pkg: Stored): Ref[] => {
    const name = versionOfPackage(pkg) && pkg.metadata.labels?.[Label.versionOf];
    return name ? [{ namespace: namespaceOf(pkg), name }] : [];
  };
  const copiesOf = caches.packages.index((pkg) => functionOfCopy(pkg).map(keyOf));
  const hasWork = (ref: Ref) => caches.targets.versionsOf(ref).length + copiesOf(keyOf(ref)).length > 0;

  const controller: Controller = new Controller(deps, {
    name: "version",
    initialRefs: () => caches.functions.all().map(refOf).filter(hasWork),
    watches: [
      watch(caches.tenantChanges, (tenant) =>
        caches.functions.inNamespace(tenant).map(refOf).filter(hasWork),
      ),
    ],
    hasSynced: ({ namespace }) =>
      caches.hasSynced(namespace) && caches.tenants.phaseOf(namespace) === "active",
    async reconcile({ ref, signal }) {
      const fn = caches.functions.get(ref);
      if (!fn || isDeleting(fn) || isUpdating(fn)) return undefined;
      const delays = [];
      for (const version of caches.targets.versionsOf(ref)) {
        await adoptVersion(fn, version, signal);
        delays.push(await repairCopy(version, signal));
      }
      delays.push(await deleteUnusedCopies(fn, signal), await deleteExpired(fn, signal));
      const requeueAfterMs = Math.min(...delays.map((delay) => delay ?? Infinity));
      return requeueAfterMs < Infinity ? { requeueAfterMs } : undefined;
    },
  });

  const later = (refs: Ref[]) =>
    refs.filter(hasWork).forEach((ref) => controller.enqueueAfter(ref, BATCH_MS));
  caches.functions.onChange(({ object, previous }) => {
    const isChanged =
      object.metadata.generation !== previous?.metadata.generation || isUpdating(previous ?? object);
    if (isChanged) later([refOf(object)]);
  });
  caches.versions.onChange(({ object, deleted }) => !deleted && later([functionRefOfVersion(object)]));
  caches.packages.onChange(({ object }) => later(functionOfCopy(object)));
  caches.aliases.onChange(({ object, previous = object }) =>
    later([targetOfAlias(object), targetOfAlias(previous)]),
  );

  async function adoptVersion(fn: Stored<Fn>, version: Version, signal: AbortSignal): Promise<void> {
    const { labels, resourceVersion } = version.metadata;
    const isOwned = functionOwnerOf(version)?.uid === fn.metadata.uid;
    if (containsFields(labels, versionLabels(fn)) && isOwned) return;
    const metadata = {
      resourceVersion,
      labels: versionLabels(fn),
      ownerReferences: isOwned ? undefined : ownersWithFunction(version, fn),
    };
    await kube.patch(FunctionVersions, refOf(version), { metadata }, { signal }).catch(ignoreStatus(404));
  }

  /**
   * Gives a version's Package its owner, or makes that Package if the original still holds the code. Fission's CLI
   * makes none for code that is pinned by an OCI digest.
   */
  async function repairCopy(version: Version, signal: AbortSignal): Promise<number | undefined> {
    const at = { spec: version.spec.snapshot };
    const copy = caches.packages.get(packageRefOfVersion(version));
    if (!hasPackage(at) || isDeleting(version) || (copy && isOwnedCopy(copy, version))) return undefined;
    const copiedFrom = version.metadata.annotations?.[Annotation.sourcePackage];
    if (!copy && copiedFrom && ageMsOf(version) < COPY_WAIT_MS) return COPY_WAIT_MS - ageMsOf(version);

    const sourceRef = { namespace: namespaceOf(version), name: copiedFrom ?? packageNameOf(at) };
    const code = cachedCodeIn(at, copy ?? caches.packages.get(sourceRef));
    if (!code || !isSameCode(code, contentOfVersion(version))) return undefined;
    await ensureCopy(
      kube,
      version,
      copy ? undefined : await kube.get(Packages, sourceRef, { signal }),
      signal,
    );
    return undefined;
  }

  /** Deletes the copies that have no version. A publisher that dies leaves one. */
  async function deleteUnusedCopies(fn: Stored<Fn>, signal: AbortSignal): Promise<number | undefined> {
    let delayMs: number | undefined;
    for (const copy of copiesOf(keyOf(refOf(fn)))) {
      const version = { ...refOf(copy), name: versionOfPackage(copy) ?? "" };
      const { uid, resourceVersion, ownerReferences } = copy.metadata;
      const [owner] = ownerReferences ?? [];
      if (caches.versions.get(version) || owner?.kind === FunctionVersions.kind) continue;
      if (caches.functionsUsing(Packages, refOf(copy)).length > 0) continue;
      if (!owner) {
        const metadata = { resourceVersion, ownerReferences: controlledBy(Functions, fn) };
        await kube.patch(Packages, refOf(copy), { metadata }, { signal }).catch(ignoreStatus(404));
      } else if (ageMsOf(copy) < RESTORE_GRACE_MS) delayMs = RECHECK_MS;
      else if (!(await kube.get(FunctionVersions, version, { signal })))
        await kube.delete(Packages, refOf(copy), { uid, resourceVersion, signal });
    }
    return delayMs;
  }

  async function deleteExpired(fn: Stored<Fn>, signal: AbortSignal): Promise<number | undefined> {
    if (!fn.spec.versioning) return undefined;
    const versions = caches.targets.versionsOf(refOf(fn));
    const { retain = DEFAULT_RETAIN } = fn.spec.versioning;
    const live = liveVersion(versions, cachedContentOf(fn, caches.packages.get(packageRefOf(fn))));
    // The cached aliases only spare the lists below. A deletion follows from those lists alone.
    const cached = { aliases: caches.aliasesOf(refOf(fn)), triggers: [], canaries: [] };
    const candidates = expiredVersions(versions, { retain, live, users: cached });
    if (candidates.length === 0) return undefined;

    const users = await listVersionUsers(kube, namespaceOf(fn), signal);
    // The Function may have been rolled back to one of the candidates in the meantime.
    const latest = await kube.get(Functions, refOf(fn), { signal });
    if (!latest || latest.metadata.generation !== fn.metadata.generation || isUpdating(latest))
      return BATCH_MS;
    const expired = expiredVersions(versions, { retain, live, users }).filter(
      (version) =>
        (!isRestored(version, fn) || ageMsOf(version) > RESTORE_GRACE_MS) &&
        !caches
          .functionsUsing(Packages, packageRefOfVersion(version))
          .some((ref) => caches.functions.get(ref)),
    );
    const deleted = new Set(expired);
    for (const version of expired) {
      const { uid, resourceVersion } = version.metadata;
      await kube.delete(FunctionVersions, refOf(version), { uid, resourceVersion, signal });
    }
    return candidates.some((version) => !deleted.has(version)) ? RECHECK_MS : undefined;
  }

  return controller;
}
