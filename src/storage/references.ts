/** Lists the archives that Packages refer to. */

import { Packages } from "../api/kinds.ts";
import { transformPackage } from "../api/packages.ts";
import type { KubeClient } from "../kube/client.ts";
import { listOnce } from "../kube/reflector.ts";
import { archiveNamesIn } from "./ids.ts";

export interface ArchiveReference {
  name: string;
  sha256?: string;
}

/**
 * Returns the references of the Packages in one namespace, or in all namespaces. It lists them and uses no
 * cache, because a cache can be out of date without any sign of it, and needs a watch.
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
    .flatMap((archive) =>
      archiveNamesIn(archive?.url).map((name) => ({ name, sha256: archive?.checksum?.sum })),
    );
}
