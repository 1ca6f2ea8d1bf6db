/** Our objects in a tenant's namespace have names that anyone can predict, and that the tenant may have used first. */
import { ApiError, type KubeClient } from "../../kube/client.ts";
import { kindOf, type Manifest } from "../../kube/kinds.ts";
import { refOf, type KubeObject } from "../../kube/objects.ts";
import { Annotation, Label } from "../names.ts";

/**
 * Throws a refusal if an object that neither we nor Fission made has this one's name. Call it before an apply of what
 * the cache lacks: the caches hold only what has our labels.
 */
export async function requireOwnName(
  kube: KubeClient,
  desired: Manifest,
  signal: AbortSignal,
): Promise<void> {
  const { namespace, name } = refOf(desired);
  const scope = { namespace, fieldSelector: `metadata.name=${name}`, metadataOnly: true };
  const [found] = (await kube.list(kindOf(desired), scope, { signal })).items;
  if (!found || isMadeLike(found, desired)) return;
  const fix = `Delete it with "kubectl delete ${desired.kind.toLowerCase()} ${name} -n ${namespace}", and make it again under another name.`;
  throw new ApiError(403, {
    message: `${desired.kind} "${name}" exists already and is not Cladding's, so it is left as it is. ${fix}`,
  });
}

function isMadeLike({ metadata }: KubeObject, desired: KubeObject): boolean {
  const marks = [Label.executorType, Label.functionUid].filter((key) => desired.metadata?.labels?.[key]);
  return (
    Boolean(metadata?.annotations?.[Annotation.specDigest]) || marks.every((key) => metadata?.labels?.[key])
  );
}
