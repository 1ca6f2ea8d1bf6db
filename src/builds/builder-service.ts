import type { Deployment } from "kubernetes-types/apps/v1.js";
import { Port } from "../api/names.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { Deployments, Services } from "../kube/kinds.ts";
import { controlledBy, namespaceOf, type Stored } from "../kube/objects.ts";
import { ENVIRONMENT_LABEL } from "./builder-pod.ts";

/**
 * Scripts written for Fission wait for the endpoints of a Service whose name begins with the Environment's. We never
 * dial it, so one that is refused, as by a quota, is done without. It goes with its Deployment.
 */
export async function ensureBuilderService(
  kube: KubeClient,
  builder: Stored<Deployment>,
  signal: AbortSignal,
): Promise<void> {
  const { labels = {}, uid } = builder.metadata;
  const environment = labels[ENVIRONMENT_LABEL] ?? "";
  // The UID keeps it clear of the tenant's own Services, and of one that an earlier Deployment has left.
  const ref = { namespace: namespaceOf(builder), name: `${environment.slice(0, 54)}-${uid.slice(0, 8)}` };
  const service = {
    metadata: {
      ...ref,
      // A restored one would have no owner to take it away.
      labels: { ...labels, "velero.io/exclude-from-backup": "true" },
      ownerReferences: controlledBy(Deployments, builder),
    },
    spec: {
      clusterIP: "None",
      selector: builder.spec?.selector.matchLabels,
      ports: [
        { name: "fetcher-port", port: Port.fetcher },
        { name: "builder-port", port: Port.builder },
      ],
    },
  };
  const create = async () =>
    (await kube.get(Services, ref, { signal })) ?? kube.create(Services, service, { signal });
  await create().catch(ignoreStatus(400, 403, 409, 422));
}
