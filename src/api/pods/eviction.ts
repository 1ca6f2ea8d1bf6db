/** What cluster-autoscaler is told. By itself it removes no node that has a pod with an `emptyDir`, as all of ours do. */
import type { PodSpec } from "kubernetes-types/core/v1.js";

/** As "true", it overrides every reason to keep a pod's node. */
export const SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict";

const DISPOSABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/** The annotation that sets aside the `emptyDir` volumes in `names`, and no other reason to keep the pod's node. */
export function disposableVolumes({ volumes = [] }: PodSpec, names: string[]): Record<string, string> {
  const found = volumes.filter(({ name, emptyDir }) => emptyDir && names.includes(name));
  return found.length > 0 ? { [DISPOSABLE_VOLUMES]: found.map(({ name }) => name).join() } : {};
}
