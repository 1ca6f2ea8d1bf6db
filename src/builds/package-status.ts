/** What a Package needs and what it should say, from its spec above all, since a restore brings no status. */
import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import { builtFrom, isFissionStatus } from "../api/packages.ts";
import { hashObject } from "../base/data.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  stalled,
  type ConditionState,
} from "../kube/conditions.ts";
import type { Presence } from "./archive-check.ts";

export interface BuildState {
  buildstatus: "none" | "succeeded" | "pending" | "running" | "failed";
  verdict: ConditionState;
}

export const BUILT: BuildState = {
  buildstatus: "succeeded",
  verdict: ready("BuildSucceeded", "The source has been built."),
};
export const STORAGE_DOWN = progressing(
  "StorageUnavailable",
  "storagesvc does not answer, and the build starts when it does. If this lasts, tell the cluster's operator.",
);

const MISSING = "ArchiveMissing";

/** Of a Package as the cache holds it, with digests for literals. */
export function inputsOf({ spec: { source, buildcmd, environment } }: Package): string {
  return hashObject([
    source?.literal ?? "",
    source?.url ?? "",
    source?.checksum?.sum ?? "",
    buildcmd ?? "",
    environment.name,
    ...(source?.oci ? [source.oci] : []),
  ]);
}

export function basisOf(pkg: Package): string {
  return `${hashObject([pkg.spec.deployment])}/${inputsOf(pkg)}`;
}

/** Under a deployment that the user gave, and has not changed along with it. */
function hasNewSource(pkg: Package): boolean {
  const [was = [], is = []] = [pkg.status?.basis ?? "", basisOf(pkg)].map((basis) => basis.split("/"));
  return was[0] === is[0] && was[1] !== is[1];
}

export function needsBuild(pkg: Package): boolean {
  const { spec, status, metadata } = pkg;
  if (!hasContent(spec.source)) return false;
  const isOutdated = !hasContent(spec.deployment) || (builtFrom(pkg) ?? inputsOf(pkg)) !== inputsOf(pkg);
  const { buildstatus = "", failedInputs, observedGeneration } = status ?? {};
  const isUnfinished =
    ["pending", "running"].includes(buildstatus) || (buildstatus === "failed" && Boolean(failedInputs));
  // Under an earlier spec that asks for nothing: the user may since have given a deployment of their own.
  const isAskedFor = isUnfinished && observedGeneration === metadata?.generation;
  // Fission's buildermgr marks a build as failed when it is stopped in the middle of it.
  const isInherited = isFissionStatus(pkg) && ["pending", "running", "failed"].includes(buildstatus);
  return isOutdated || hasNewSource(pkg) || isAskedFor || isInherited;
}

export function missingForMs(pkg: Package): number {
  const { reason, lastTransitionTime = "" } = findCondition(pkg, "Ready") ?? {};
  return reason === MISSING ? Date.now() - Date.parse(lastTransitionTime) : 0;
}

/** Of a Package that needs no build. */
export function restingState(pkg: Package): BuildState {
  if (!hasContent(pkg.spec.deployment))
    return {
      buildstatus: "failed",
      verdict: stalled("BuildFailed", "The Package is empty. Give it spec.deployment or spec.source."),
    };
  if (builtFrom(pkg) ?? pkg.status?.buildstatus === "succeeded") return BUILT;
  return {
    buildstatus: "none",
    verdict: ready("NoBuildRequired", "The deployment archive is used as it is."),
  };
}

export function archiveMissing(which: string): ConditionState {
  const fix = 'Restore the volume of storagesvc, or upload the code again with "clad fn update".';
  return stalled(MISSING, `Storage has no such ${which} for this tenant. ${fix}`);
}

/** Whether there is something to run. An outage of storage changes nothing that was known. */
export function readinessOf(
  pkg: Package,
  { verdict }: BuildState,
  presence: Presence | undefined,
): ConditionState {
  if (!hasContent(pkg.spec.deployment)) return verdict;
  if (presence === "missing") return archiveMissing("archive");
  if (presence === "unknown")
    return (
      currentCondition(pkg, "Ready") ??
      progressing("StorageUnavailable", "Waiting to hear from storagesvc that it has the archive.")
    );
  return verdict.status === "True"
    ? verdict
    : ready("LastBuildServes", "The last good build is used. See the condition BuildSucceeded.");
}
