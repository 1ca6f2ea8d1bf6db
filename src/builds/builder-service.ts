/** Creates the headless Service of a builder Deployment. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { Port } from "../api/names.ts";
import type { WriteContext } from "../kube/children.ts";
import { ignoreStatus } from "../kube/client.ts";
import { Deployments, Services } from "../kube/kinds.ts";
import { controlledBy, namespaceOf, type Stored } from "../kube/objects.ts";
import { ENVIRONMENT_LABEL } from "./builder-pod.ts";

/**
 * Creates the Service if it is missing. It exists because scripts written for Fission wait for the endpoints
 * of a Service whose name begins with the Environment's name. Cladding never connects to it, so a rejection
 * (by a quota, for example) is ignored. The Deployment owns it, so they are deleted together.
 */
export async function ensureBuilderService({ kube, signal }: WriteContext, builder: Stored<Deployment>) {
  const { labels = {}, uid } = builder.metadata;
  const environment = labels[ENVIRONMENT_LABEL] ?? "";
  // The UID in the name avoids a clash with the tenant's own Services, and with the Service of an earlier
  // Deployment.
  const ref = { namespace: namespaceOf(builder), name: `${environment.slice(0, 54)}-${uid.slice(0, 8)}` };
  const service = {
    metadata: {
      ...ref,
      // A restored Service would have no owner, so it would never be garbage-collected.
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
