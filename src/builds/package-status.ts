import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import { currentCondition, progressing, ready, stalled, type Verdict } from "../kube/conditions.ts";
import type { Presence } from "./archives.ts";

export interface BuildState {
  buildstatus: "none" | "succeeded" | "pending" | "failed";
  verdict: Verdict;
}

/** From the spec, so that a Package restored without its status is not built again. */
export function buildStateOf({ spec, status }: Package): BuildState {
  if (hasContent(spec.deployment)) {
    return status?.buildstatus === "succeeded"
      ? { buildstatus: "succeeded", verdict: ready("BuildSucceeded", "The source has been built.") }
      : {
          buildstatus: "none",
          verdict: ready("NoBuildRequired", "The deployment archive is used as it is."),
        };
  }
  if (hasContent(spec.source)) {
    const message =
      "This release does not build source archives. Build it yourself and pass it with --deployarchive.";
    return { buildstatus: "pending", verdict: stalled("BuildPending", message) };
  }
  return {
    buildstatus: "failed",
    verdict: stalled("BuildFailed", "The Package is empty. Give it spec.deployment."),
  };
}

/** `built` is the verdict of `buildStateOf`. An outage of storage changes nothing that was known. */
export function readinessOf(pkg: Package, built: Verdict, presence: Presence | undefined): Verdict {
  if (presence === "missing") {
    const fix = 'Restore the volume of storagesvc, or upload the code again with "clad fn update".';
    return stalled("ArchiveMissing", `Storage has no such archive for this tenant. ${fix}`);
  }
  if (presence !== "unknown") return built;
  return (
    currentCondition(pkg, "Ready") ??
    progressing("StorageUnavailable", "Waiting to hear from storagesvc that it has the archive.")
  );
}
