/** Chooses the pods that have the label `fission.io/provisioned`. The reaper never deletes those as idle. */

import { isDeploymentBacked, isShared, type FunctionPod } from "../../api/function-pods.ts";
import { Label } from "../../api/names.ts";
import { compareText } from "../../base/data.ts";
import type { FunctionState } from "../function/types.ts";

export function isProvisioned({ metadata }: FunctionPod): boolean {
  return metadata.labels?.[Label.provisioned] === "true";
}

/** Returns whether the label means anything on the pod. Other pods are never deleted as idle one by one. */
export function canBeProvisioned(pod: FunctionPod): boolean {
  return !isShared(pod) && !isDeploymentBacked(pod);
}

/** Returns at most `count` serving pods. It prefers up-to-date pods, then labelled ones, and then new ones. */
export function chooseProvisioned(
  { serving, outdated }: Pick<FunctionState, "serving" | "outdated">,
  count: number,
): FunctionPod[] {
  const age = ({ metadata }: FunctionPod) => `${metadata.creationTimestamp ?? ""} ${metadata.name}`;
  return serving
    .filter(canBeProvisioned)
    .sort(
      (a, b) =>
        Number(outdated.includes(a)) - Number(outdated.includes(b)) ||
        Number(isProvisioned(b)) - Number(isProvisioned(a)) ||
        compareText(age(b), age(a)),
    )
    .slice(0, count);
}
