/** What a Package needs and what it should say, from its spec above all, since a restore brings no status. */
import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import { builtFrom } from "../api/packages.ts";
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

const ARCHIVE_MISSING = "ArchiveMissing";

/** Of a Package as the cache holds it, with digests for literals. */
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

export function specHashOf(pkg: Package): string {
  return `${hashObject([pkg.spec.deployment])}/${inputsHashOf(pkg)}`;
}

/** Under a deployment that the user gave, and has not changed along with it. */
function hasNewSource(pkg: Package): boolean {
  const [recorded = [], current = []] = [pkg.status?.basis ?? "", specHashOf(pkg)].map((basis) =>
    basis.split("/"),
  );
  return recorded[0] === current[0] && recorded[1] !== current[1];
}

export function needsBuild(pkg: Package): boolean {
  const { spec, status, metadata } = pkg;
  if (!hasContent(spec.source)) return false;
  const isOutdated =
    !hasContent(spec.deployment) || (builtFrom(pkg) ?? inputsHashOf(pkg)) !== inputsHashOf(pkg);
  const { buildstatus = "", failedInputs, observedGeneration } = status ?? {};
  const isUnfinished =
    ["pending", "running"].includes(buildstatus) || (buildstatus === "failed" && Boolean(failedInputs));
  // Under an earlier spec that asks for nothing: the user may since have given a deployment of their own.
  const isRequested = isUnfinished && observedGeneration === metadata?.generation;
  return isOutdated || hasNewSource(pkg) || isRequested || hasUnfinishedFissionBuild(pkg);
}

export function missingForMs(pkg: Package): number {
  const { reason, lastTransitionTime = "" } = findCondition(pkg, "Ready") ?? {};
  return reason === ARCHIVE_MISSING ? Date.now() - Date.parse(lastTransitionTime) : 0;
}

/** Of a Package that needs no build. */
export function stateWithoutBuild(pkg: Package): BuildState {
  if (!hasContent(pkg.spec.deployment))
    return {
      buildstatus: "failed",
      condition: stalled("BuildFailed", "The Package is empty. Give it spec.deployment or spec.source."),
    };
  if (builtFrom(pkg) ?? pkg.status?.buildstatus === "succeeded") return BUILT;
  return {
    buildstatus: "none",
    condition: ready("NoBuildRequired", "The deployment archive is used as it is."),
  };
}

export function archiveMissing(description: string): ConditionState {
  const fix = 'Restore the volume of storagesvc, or upload the code again with "clad fn update".';
  return stalled(ARCHIVE_MISSING, `Storage has no such ${description} for this tenant. ${fix}`);
}

/** Whether there is something to run. An outage of storage changes nothing that was known. */
export function readinessOf(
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
  return condition.status === "True"
    ? condition
    : ready("LastBuildServes", "The last good build is used. See the condition BuildSucceeded.");
}
