import { FissionTenants } from "../api/kinds.ts";
import { Annotation, Label } from "../api/names.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { Namespaces } from "../kube/kinds.ts";
import { clusterRef } from "../kube/objects.ts";

export async function ensureNamespace(kube: KubeClient, name: string, signal: AbortSignal): Promise<void> {
  await kube.create(Namespaces, { metadata: { name } }, { signal }).catch(ignoreStatus(409));
}

/**
 * Gives each namespace a FissionTenant if it has none. Unless `always` is set, that happens once only,
 * so that an upgrade does not bring back a tenant that was disabled.
 */
export async function seedTenants(
  kube: KubeClient,
  names: string[],
  { always, signal }: { always: boolean; signal: AbortSignal },
) {
  const served = new Set(
    (await kube.list(FissionTenants, {}, { signal })).items.map(({ spec }) => spec.namespace),
  );
  for (const name of names) {
    const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
    const { labels, annotations } = namespace?.metadata ?? {};
    if (!always && (annotations?.[Annotation.seeded] ?? labels?.[Label.enabled] === "false")) continue;

    if (!served.has(name)) {
      const metadata = { name, annotations: { [Annotation.madeBy]: "helm" } };
      await kube.create(FissionTenants, { metadata, spec: { namespace: name } }, { signal });
    }
    const marks = { labels: { [Label.enabled]: "true" }, annotations: { [Annotation.seeded]: "true" } };
    if (namespace) await kube.patch(Namespaces, clusterRef(name), { metadata: marks }, { signal });
  }
}
