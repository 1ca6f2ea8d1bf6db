import { hasContent } from "../api/defaults.ts";
import type { Package } from "../api/kinds.ts";
import { ready, stalled, type Verdict } from "../kube/conditions.ts";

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
