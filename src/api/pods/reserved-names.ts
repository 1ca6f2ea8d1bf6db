/** Protects a tenant's own objects that have the same name as one that Cladding would create. */

import { ApiError, type KubeClient } from "../../kube/client.ts";
import { kindOf, type Manifest } from "../../kube/kinds.ts";
import { refOf, type KubeObject } from "../../kube/objects.ts";
import { Annotation, Label } from "../names.ts";

/**
 * Throws a 403 `ApiError` if an object that neither Cladding nor Fission created has the name of `desired`.
 * Call it before applying an object that is not in the cache, because the caches hold only objects with
 * Cladding's labels.
 */
export async function requireOwnName(
  kube: KubeClient,
  desired: Manifest,
  signal: AbortSignal,
): Promise<void> {
  const { namespace, name } = refOf(desired);
  const scope = { namespace, fieldSelector: `metadata.name=${name}`, metadataOnly: true };
  const [found] = (await kube.list(kindOf(desired), scope, { signal })).items;
  if (!found || isManagedLike(found, desired)) return;
  const fix = `Delete it with "kubectl delete ${desired.kind.toLowerCase()} ${name} -n ${namespace}", and make it again under another name.`;
  throw new ApiError(403, {
    message: `${desired.kind} "${name}" exists already and is not Cladding's, so it is left as it is. ${fix}`,
  });
}

function isManagedLike({ metadata }: KubeObject, desired: KubeObject): boolean {
  const labels = [Label.executorType, Label.functionUid].filter((key) => desired.metadata?.labels?.[key]);
  return (
    Boolean(metadata?.annotations?.[Annotation.specDigest]) || labels.every((key) => metadata?.labels?.[key])
  );
}
