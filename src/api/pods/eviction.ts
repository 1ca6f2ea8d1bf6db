/**
 * Annotations for cluster-autoscaler. By default it never removes a node whose pods have an `emptyDir`, as
 * Cladding's do.
 */

import type { PodSpec } from "kubernetes-types/core/v1.js";

/** With the value "true", this lets the autoscaler evict the pod regardless of any other rule. */
export const SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict";

const DISPOSABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/**
 * Returns the annotation that makes the autoscaler disregard the named `emptyDir` volumes. Its other rules
 * still apply.
 */
export function disposableVolumes({ volumes = [] }: PodSpec, names: string[]): Record<string, string> {
  const found = volumes.filter(({ name, emptyDir }) => emptyDir && names.includes(name));
  return found.length > 0 ? { [DISPOSABLE_VOLUMES]: found.map(({ name }) => name).join() } : {};
}
