/**
 * Records which version of each Secret a pod has read, and marks a pod that keeps an earlier version because no pod
 * can replace it.
 */

import { isShared, type FunctionPod } from "../../api/function-pods.ts";
import { keyOf, refOf, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { CacheLookup } from "../function/types.ts";

/** On a pod: its UID, and then `NAMESPACE/NAME@RESOURCE-VERSION` for each Secret, separated by commas. */
const SECRET_VERSIONS = "cladding.dev/secret-versions";

/** On a pod: since when it has held an earlier version of a Secret while its function has been failing. */
export const CHANGED_SECRET_SINCE = "cladding.dev/changed-secret-since";

export function secretVersionOf(secret: Stored): string {
  return `${keyOf(refOf(secret))}@${secret.metadata.resourceVersion}`;
}

/** Returns the annotation for a pod that has read these versions. */
export function secretVersionsAnnotation(pod: FunctionPod, versions: string[] = []): Record<string, string> {
  return versions.length > 0 ? { [SECRET_VERSIONS]: [pod.metadata.uid, ...versions].join() } : {};
}

export interface SecretObservation {
  /** The versions in a pod of the function's current revision. They are absent if this pod is outdated. */
  current: string[] | undefined;
  /** Whether the function cannot start a pod. */
  isFailing: boolean;
  secrets: CacheLookup<KubeObject>;
}

/**
 * Returns the annotations that a serving pod lacks, if any. A shared pod gets none, because it must not stop for the
 * failure of one of its functions.
 */
export function missingSecretAnnotations(
  pod: FunctionPod,
  { current, isFailing, secrets }: SecretObservation,
  now = Date.now(),
): Record<string, string> | undefined {
  const { annotations = {} } = pod.metadata;
  if (isShared(pod) || annotations[CHANGED_SECRET_SINCE]) return undefined;
  const [uid, ...recorded] = annotations[SECRET_VERSIONS]?.split(",") ?? [];
  // A restored pod has another UID, and has read its Secrets again.
  if (uid !== pod.metadata.uid) return current?.length ? secretVersionsAnnotation(pod, current) : undefined;

  const hasChanged = (entry: string) => {
    const [namespace = "", name = "", version] = entry.split(/[/@]/);
    return (
      secrets.isSynced(namespace) && secrets.get({ namespace, name })?.metadata.resourceVersion !== version
    );
  };
  return isFailing && recorded.some(hasChanged)
    ? { [CHANGED_SECRET_SINCE]: new Date(now).toISOString() }
    : undefined;
}
