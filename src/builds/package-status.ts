/**
 * Decides whether a Package needs a build, and what its conditions are. It relies mainly on the spec, because
 * a restore does not bring back the status.
 */

import { hasContent } from "../api/defaults.ts";
import type { Environment, Package } from "../api/kinds.ts";
import { builtFrom, isBuilding } from "../api/packages.ts";
import { hashObject } from "../base/data.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  stalled,
  type ConditionState,
} from "../kube/conditions.ts";
import type { ArchiveAvailability } from "./archive-check.ts";
import { hasUnfinishedFissionBuild } from "./fission/takeover.ts";

export interface BuildState {
  buildstatus: "none" | "succeeded" | "pending" | "running" | "failed";
  condition: ConditionState;
}

export const BUILT: BuildState = {
  buildstatus: "succeeded",
  condition: ready("BuildSucceeded", "The source has been built."),
};
export const STORAGE_UNAVAILABLE = progressing(
  "StorageUnavailable",
  "storagesvc is not responding. The build starts when it responds again. If this continues, tell the cluster's operator.",
);

const EMPTY = stalled("BuildFailed", "The Package is empty. Give it spec.deployment or spec.source.");
const NO_BUILD_REQUIRED = ready("NoBuildRequired", "The deployment archive is used as it is.");
const ARCHIVE_MISSING = "ArchiveMissing";

/**
 * Returns a hash of what a build reads. It expects a Package from the cache, in which literals are replaced
 * by digests.
 */
export function inputsHashOf({ spec: { source, buildcmd, environment } }: Package): string {
  return hashObject([
    source?.literal ?? "",
    source?.url ?? "",
    source?.checksum?.sum ?? "",
    buildcmd ?? "",
    environment.name,
    ...(source?.oci ? [source.oci] : []),
  ]);
}

/** Returns the value of `status.failedInputs`, which is the hash of the build's inputs and of its builder. */
export function attemptHashOf(pkg: Package, env: Environment | undefined): string {
  const { builder, runtime } = env?.spec ?? {};
  return hashObject([inputsHashOf(pkg), builder, ...(runtime?.name ? [runtime.name, runtime.image] : [])]);
}

/**
 * Returns whether the same source has been built before, or has failed to build. A user repeats a build to get
 * another result, so such a build does not reuse dependencies.
 */
export function isRepeatedBuild(pkg: Package, env: Environment): boolean {
  return builtFrom(pkg) === inputsHashOf(pkg) || pkg.status?.failedInputs === attemptHashOf(pkg, env);
}

/**
 * Returns the value of `status.basis`, which is the hash of the deployment archive and the hash of the
 * build's inputs.
 */
export function specHashOf(pkg: Package): string {
  return `${hashObject([pkg.spec.deployment])}/${inputsHashOf(pkg)}`;
}

/** Returns whether the source has changed while the deployment archive that the user set has not. */
function hasNewSource(pkg: Package): boolean {
  const [deployment, inputs] = (pkg.status?.basis ?? "").split("/");
  return deployment === hashObject([pkg.spec.deployment]) && inputs !== inputsHashOf(pkg);
}

export function needsBuild(pkg: Package): boolean {
  const { spec, status, metadata } = pkg;
  if (!hasContent(spec.source)) return false;
  const isOutdated =
    !hasContent(spec.deployment) || (builtFrom(pkg) ?? inputsHashOf(pkg)) !== inputsHashOf(pkg);
  const { buildstatus, failedInputs, observedGeneration } = status ?? {};
  const isUnfinished = isBuilding(pkg) || (buildstatus === "failed" && Boolean(failedInputs));
  // A request made under an earlier spec does not count, because the user may have set a deployment archive
  // since then.
  const isRequested = isUnfinished && observedGeneration === metadata?.generation;
  return isOutdated || hasNewSource(pkg) || isRequested || hasUnfinishedFissionBuild(pkg);
}

/** Returns how long the Package has been reporting a missing archive, or 0 if it is not reporting that. */
export function missingForMs(pkg: Package): number {
  const { reason, lastTransitionTime = "" } = findCondition(pkg, "Ready") ?? {};
  return reason === ARCHIVE_MISSING ? Date.now() - Date.parse(lastTransitionTime) : 0;
}

/** Returns the state of a Package that needs no build. */
export function stateWithoutBuild(pkg: Package): BuildState {
  if (!hasContent(pkg.spec.deployment)) return { buildstatus: "failed", condition: EMPTY };
  if (builtFrom(pkg) ?? pkg.status?.buildstatus === "succeeded") return BUILT;
  return { buildstatus: "none", condition: NO_BUILD_REQUIRED };
}

export function archiveMissing(description: string): ConditionState {
  const fix = 'Restore the volume of storagesvc, or upload the code again with "clad fn update".';
  return stalled(ARCHIVE_MISSING, `Storage has no such ${description} for this tenant. ${fix}`);
}

/**
 * Returns the Ready condition, which says whether there is code to run. During a storage outage, it keeps its
 * value.
 */
export function packageReadiness(
  pkg: Package,
  { condition }: BuildState,
  availability: ArchiveAvailability | undefined,
): ConditionState {
  if (!hasContent(pkg.spec.deployment)) return condition;
  if (availability === "missing") return archiveMissing("archive");
  if (availability === "unknown")
    return (
      currentCondition(pkg, "Ready") ??
      progressing("StorageUnavailable", "Waiting for storagesvc to confirm that it has the archive.")
    );
  if (condition.status === "True") return condition;
  return ready("LastBuildServes", "The last good build is used. See the condition BuildSucceeded.");
}
