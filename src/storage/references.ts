import { Packages } from "../api/kinds.ts";
import { transformPackage } from "../api/packages.ts";
import type { KubeClient } from "../kube/client.ts";
import { listOnce } from "../kube/reflector.ts";
import { namesIn } from "./ids.ts";

/** A Package's mention of an archive. */
export interface ArchiveReference {
  name: string;
  sha256?: string;
}

/**
 * What the Packages of a namespace, or of all, refer to now. It is a list and no cache, because a cache can be behind
 * without knowing it, and costs a watch.
 */
export async function listReferences(
  kube: KubeClient,
  namespace: string | undefined,
  signal: AbortSignal,
): Promise<ArchiveReference[]> {
  const { items } = await listOnce(
    { kube, kind: Packages, scope: { namespace }, transform: transformPackage },
    signal,
  );
  return items
    .flatMap(({ spec }) => [spec.source, spec.deployment])
    .flatMap((archive) => namesIn(archive?.url).map((name) => ({ name, sha256: archive?.checksum?.sum })));
}
